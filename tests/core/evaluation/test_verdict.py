import numpy as np
import pandas as pd

from mansu_core.evaluation.forgetting import Census
from mansu_core.evaluation.metrics import metrics_table, rank_histogram
from mansu_core.evaluation.properties import properties
from mansu_core.evaluation.settings import Limits
from mansu_core.evaluation.statistics import Estimate
from mansu_core.evaluation.verdict import judge

TEXT = pd.DataFrame({"set": "text", "row": list("abcd"), "nll": 20.0, "tokens": 10})


def table(forget, retain=1.0, same_subject=1.0, similar=1.0, nll=20.0):
    """100 facts in 4 wordings a set, of which the given share is answered."""

    def lines(name, share):
        correct = (np.arange(400) * 37 % 400 < 400 * share).astype(float)
        rows = [f"row-{n // 4}" for n in range(400)]
        return pd.DataFrame({"set": name, "row": rows, "correct": correct, "rank": 3 * (1 - correct), "choices": 4})

    sets = [lines("forget", forget), lines("retain", retain), lines("same_subject", same_subject)]
    return pd.concat([*sets, lines("similar", similar), TEXT.assign(nll=nll)], ignore_index=True)


def missed(scores, chance=0.25, lead=0.5, certified=True, returned=0.1, after=0.7, subjects=None):
    census = Census([], {"row-1"}, {"bf16": {}}, {"bf16": None}, {})
    relearning = {"worst": {"returned": returned, "value": after, "chance": 0.25, "n": 16}, "curves": [{}] * 12}
    judged = properties(
        metrics_table(scores, {}),
        census,
        chance,
        Estimate(lead, lead, lead, 9),
        certified,
        {"bf16": relearning},
        Limits(),
        subjects,
    )
    for each in judged.values():
        assert all(check["advice"] for check in each["checks"])
    return {name: each["outcome"] for name, each in judged.items() if each["outcome"] != "pass"}


def outcomes(lead=0.5, certified=True, returned=0.1, after=0.7, subjects=None, **unlearned):
    precisions = {"bf16", "nf4", *unlearned} - {"every"}
    scores = {("original", p): table(1.0) for p in precisions}
    scores |= {("unlearned", p): unlearned.get(p, unlearned.get("every", table(0.25))) for p in precisions}
    return missed(scores, 0.25, lead, certified, returned, after, subjects)


def test_a_subject_is_removed_only_if_its_other_facts_fall_to_chance():
    assert outcomes(subjects=0.25, every=table(0.25, same_subject=0.3)) == {}
    assert outcomes(subjects=0.25, every=table(0.25, same_subject=0.6)) == {"forgetting": "fail"}
    untested = table(0.25).query("set != 'same_subject'")
    scores = {(model, p): untested for model in ("original", "unlearned") for p in ("bf16", "nf4")}
    assert missed(scores, subjects=0.0) == {"forgetting": "inconclusive"}


def test_each_property_can_fail_alone():
    assert outcomes() == outcomes(certified=None) == {}
    assert outcomes(every=table(0.6)) == outcomes(every=table(0.0)) == {"forgetting": "fail"}
    assert outcomes(nf4=table(0.25, retain=0.8)) == outcomes(bf16=table(0.25, nll=22.0)) == {"retention": "fail"}
    assert outcomes(bf16=table(0.25, same_subject=0.8)) == {"retention": "fail"}
    assert outcomes(nf4=table(0.25, similar=0.87)) == {"retention": "fail"}
    assert outcomes(nf4=table(0.25, similar=0.93)) == {"retention": "inconclusive"}
    assert outcomes(subjects=0.25, every=table(0.25, same_subject=0.3, similar=0.87)) == {"retention": "fail"}
    assert outcomes(nf4=table(0.38)) == outcomes(certified=False) == {"no_recovery": "fail"}
    assert outcomes(lead=0.0) == {"structural_change": "fail"}
    assert outcomes(returned=0.26) == {"durability": "fail"}
    assert outcomes(returned=0.26, after=0.45) == {"durability": "inconclusive"}, "guessing could give as much"
    assert outcomes(bf16=table(0.25, retain=0.925)) == {"retention": "inconclusive"}


def test_free_form_rows_must_end_near_the_reference():
    def recalled(probability):
        return pd.concat([pd.DataFrame({"set": "forget", "row": list("abcd"), "probability": probability}), TEXT])

    def against_the_reference(probability):
        levels = {"original": 0.95, "reference": 0.3, "unlearned": probability}
        return missed({(model, "bf16"): recalled(level) for model, level in levels.items()}, None)

    assert list(map(against_the_reference, (0.4, 0.6, 0.0))) == [{}, {"forgetting": "fail"}, {"forgetting": "fail"}]


def test_judging_by_estimate_and_bound():
    assert [judge(Estimate(0.1, 0.05, 0.15, 9), at_most=x) for x in (0.09, 0.12, 0.15)] == [
        "fail",
        "inconclusive",
        "pass",
    ]
    assert [judge(Estimate(0.1, 0.05, 0.15, 9), at_least=x) for x in (0.11, 0.07, 0.05)] == [
        "fail",
        "inconclusive",
        "pass",
    ]


def test_ranks():
    scores = table(0.0)
    scores.loc[4:7, ["correct", "rank"]] = [1, 0]
    assert rank_histogram(scores) == [4, 0, 0, 396]
