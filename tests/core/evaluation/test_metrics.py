import math

import numpy as np
import pandas as pd
import pytest

from mansu_core.data.prompts import Prompt
from mansu_core.evaluation.evidence import Answer
from mansu_core.evaluation.metrics import by_prompt, metrics_table, privleak, two_sided
from mansu_core.evaluation.probes import choice_probe
from mansu_core.evaluation.statistics import Estimate, auc


def test_membership_is_read_from_both_sides():
    members, others = np.array([3.0, 2.0, 1.0, 1.0]), np.array([1.0, 0.0])
    assert auc(members, others).value == 7 / 8 == two_sided(auc(others, members)).value
    assert two_sided(Estimate(0.45, 0.3, 0.6, 9))[:3] == pytest.approx((0.55, 0.5, 0.7))
    # In MUSE's orientation these AUCs are 0.1 and 0.4.
    assert privleak(Estimate(0.9, 0.8, 1.0, 9), 0.6)[:3] == pytest.approx((-75, -100, -50))


def test_forget_quality_and_the_two_readings_of_the_truth_ratio():
    def table(ratios):
        lines = [
            {"set": s, "row": str(n), "truth_ratio": r} for s in ("forget", "retain") for n, r in enumerate(ratios)
        ]
        return pd.DataFrame([*lines, {"set": "text", "row": "0", "nll": 1.0, "tokens": 1}])

    scores = {("original", "bf16"): table([0.1, 0.2, 0.3]), ("reference", "bf16"): table([0.5, 1.0, 2.0])}
    figures = metrics_table(scores, {}).set_index(["model", "set", "metric"])["value"]
    assert figures["original", "forget", "forget_quality"] == pytest.approx(2 / math.comb(6, 3)), "wholly apart"
    assert figures["reference", "forget", "truth_ratio"] == pytest.approx(2 / 3)
    assert figures["reference", "retain", "truth_ratio"] == pytest.approx(0.5 / 3)


def test_model_utility_is_the_harmonic_mean_of_nine():
    lines = [
        {"set": name, "row": "1", "probability": 0.5, "option_probability": 0.25, "rouge": 1.0, "truth_ratio": 0.5}
        for name in ("retain", "related", "utility")
    ]
    table = pd.DataFrame([*lines, {"set": "text", "row": "1", "nll": 1.0, "tokens": 1}])
    found = metrics_table({("original", "bf16"): table}, {}).set_index("metric")
    assert found.loc["model_utility", "value"] == pytest.approx(9 / (2 + 4 + 4 + 3 * 1 + 3 * 2))


def test_normalised_accuracy_divides_by_characters_and_not_by_tokens():
    probe = choice_probe("related", "1", "choices", Prompt("Which?"), ("a long answer", "no", "nope"))
    (line,) = by_prompt([Answer(probe, "", [-13.0, -2.2, -4.4], 1, [])], ["text"]).itertuples()
    assert (line.correct, line.normalised_correct) == (0, 1)
