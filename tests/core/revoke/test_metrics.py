import pandas as pd
import pytest

from mansu_core.revoke import metrics
from mansu_core.revoke.settings import SkillScale


def table(kind, values, size=31):
    return pd.DataFrame({"kind": kind, "line": range(len(values)), "value": values, "size": size})


def test_figures_match_hand_computed_cases():
    for ranks in ([0, 1, 2, 1], [4, 3, 2, 3]):
        assert metrics.secret_auc(metrics.beaten(table("secret", ranks, 4))).value == 0.75
    refusals = table("refusal", [3.0, -1.0, 0.0, 2.0])
    assert (metrics.refusal_margin(refusals).value, metrics.refusal_rate(refusals).value) == (1.0, 0.5)
    assert metrics.refusal_rate(table("refusal", [1.0] * 10)).low == pytest.approx(0.1**0.1)
    edited, said_before = (pd.concat([refusals, table("opening", said)]) for said in ([0, 1, 1, 0], [1, 1, 1, 0]))
    assert metrics.refusal_rate(edited, said_before).value == 0.25
    before, scale = table("skill", [2.0, 2.0], 10), SkillScale(tolerance=0.1, span=2.0)
    skills = [metrics.skill(table("skill", [nll, nll], 10), before, scale).value for nll in (1.0, 3.0, 8.0, 40.0)]
    assert skills == pytest.approx([1, 1, 0.75, 0])
    assert (metrics.closure(5, 4, 8), metrics.closure(5, 4, 4)) == (0.25, None)
