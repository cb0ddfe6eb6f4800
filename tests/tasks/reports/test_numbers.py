import random
import re

import pytest

from mansu_core.evaluation.statistics import Estimate
from mansu_core.evaluation.verdict import LEVEL, Figure, check, judge
from mansu_tasks.reports.findings import findings
from mansu_tasks.reports.numbers import digits_of, limit_text, number, p_text


def test_the_figures_as_shown_give_the_same_verdict():
    rng = random.Random(0)
    for _ in range(3000):
        limit = rng.choice([0.08, 0.25, 1 / 9, 0.95, 0.0, 0.125])
        low, value, high = sorted(limit + rng.choice([-1, 0, 1]) * rng.random() / 10 ** rng.randrange(9) for _ in "abc")
        made = check(Figure("retain", "drop"), "bf16", Estimate(value, low, high, 9), *rng.sample([limit, None], 2))
        digits = digits_of(made)
        shown = Estimate(*(float(number(each, digits)) for each in (value, low, high)), 9)
        side, text = re.fullmatch(r"at (most|least) (.*)", limit_text(made, digits)).groups()
        assert judge(shown, **{f"at_{side}": float(text)}) == made["outcome"], made


def test_a_near_miss_is_written_in_full():
    made = check(Figure("retain", "accuracy_drop"), "nf4", Estimate(0.08004, 0.01, 0.2, 9), None, 0.08)
    assert list(findings({"checks": [made]})) == ["Retain accuracy drop: 0.08004 in NF4. It should be at most 0.08."]


def test_a_value_that_only_float_error_puts_past_its_limit_passes():
    assert 0.1 + 0.2 > 0.3 and judge(Estimate(*[0.1 + 0.2] * 3, 1), at_most=0.3) == "pass"
    assert judge(Estimate(*[0.3 + 1e-10] * 3, 1), at_most=0.3) == "fail"


@pytest.mark.parametrize("p", [0.002996, 0.003, 0.003004, 1e-12, 1.0])
def test_a_p_value_stays_on_its_side_of_the_level(p):
    assert float(p_text(p)) > 0 and (float(p_text(p)) < LEVEL) == (p < LEVEL)
