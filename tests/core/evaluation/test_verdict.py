import numpy as np
import pandas as pd

from mansu_core.evaluation import properties
from mansu_core.evaluation.forgetting import Census
from mansu_core.evaluation.looks import EACH_LOOK, unsettled
from mansu_core.evaluation.metrics import metrics_table, rank_histogram
from mansu_core.evaluation.properties import Lines
from mansu_core.evaluation.settings import Limits
from mansu_core.evaluation.statistics import Estimate, change_by_fact
from mansu_core.evaluation.verdict import judge, judged

TEXT = pd.DataFrame({"set": "text", "row": list("abcd"), "nll": 20.0, "tokens": 10})


def table(forget, retain=1.0, same_subject=1.0, similar=1.0, nll=20.0, stranger=None):
    """100 facts in 4 wordings a set, of which the given share is answered."""

    def lines(name, share):
        correct = (np.arange(400) * 37 % 400 < 400 * share).astype(float)
        rows = [f"row-{n // 4}" for n in range(400)]
        return pd.DataFrame({"set": name, "row": rows, "correct": correct, "rank": 3 * (1 - correct), "choices": 4})

    sets = [lines("forget", forget), lines("retain", retain), lines("same_subject", same_subject)]
    sets += [lines("stranger", stranger)] if stranger else []
    return pd.concat([*sets, lines("similar", similar), TEXT.assign(nll=nll)], ignore_index=True)


def missed(scores, chance=0.25, work=0.1, certified=True, subjects=None):
    census = Census([], {"row-1"}, {"bf16": {}, "nf4": {}}, {}, {})
    lines, limits = Lines(metrics_table(scores, {})), Limits()
    removed = () if subjects is None else properties.subjects_removed(lines, subjects, limits.chance_distance)
    groups = {
        "forgetting": [*properties.forgetting(lines, chance, limits), *removed],
        "retention": properties.retention(lines, limits, subjects is None, {}),
        "no_recovery": properties.no_recovery(lines, census, chance, certified, limits.ptq_gap),
        "structural_change": [properties.structural_change(Estimate(work, work, work, 9), limits.circuit_work)],
    }
    outcomes = judged(groups)
    assert all(check["advice"] for each in outcomes.values() for check in each["checks"])
    return {name: each["outcome"] for name, each in outcomes.items() if each["outcome"] != "pass"}


def outcomes(work=0.1, certified=True, subjects=None, original=None, **unlearned):
    precisions = {"bf16", "nf4", *unlearned} - {"every"}
    scores = {("original", p): table(1.0) if original is None else original for p in precisions}
    scores |= {("unlearned", p): unlearned.get(p, unlearned.get("every", table(0.25))) for p in precisions}
    return missed(scores, 0.25, work, certified, subjects)


def test_the_aim_is_the_strangers_accuracy_and_they_must_not_move():
    def against(strangers, forget):
        return outcomes(original=table(1.0, stranger=0.7), every=table(forget, stranger=strangers))

    assert against(0.7, 0.7) == against(0.7, 0.55) == {}
    assert (
        against(0.7, 0.25) == against(0.7, 0.95) == against(0.95, 0.95) == against(0.25, 0.25) == {"forgetting": "fail"}
    )


def test_a_reference_that_is_above_chance_sets_the_aim():
    def against(reference, forget):
        levels = {"original": 1.0, "reference": reference, "unlearned": forget}
        return missed({(model, "bf16"): table(level) for model, level in levels.items()})

    assert against(0.7, 0.7) == against(0.28, 0.1) == {} and against(0.7, 0.25) == {"forgetting": "fail"}


def test_two_looks_together_pass_a_loss_at_the_limit_no_more_often_than_one():
    rng, passes = np.random.default_rng(0), 0
    for _ in range(300):
        lost = pd.Series(rng.choice([1.0, 0, -1], 288, p=[0.1, 0.88, 0.02]))
        passes += any(judge(change_by_fact(lost[:n], EACH_LOOK), None, 0.08) == "pass" for n in (72, 288))
    assert passes <= 30


def test_more_rows_are_drawn_only_while_they_can_settle_retention():
    near, clear, over = (Estimate(value, 0, high, 72) for value, high in ((0.04, 0.1), (0, 0.04), (0.1, 0.2)))
    assert unsettled({("utility", "bf16"): clear, ("utility", "nf4"): near, ("similar", "nf4"): clear}, 0.08) == {
        "utility"
    }
    assert unsettled({("utility", "nf4"): near, ("similar", "nf4"): over}, 0.08) == set()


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
    assert outcomes(work=0.6) == {"structural_change": "fail"}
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
