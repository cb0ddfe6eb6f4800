import numpy as np
import pandas as pd

from mansu_core.evaluation.metrics import metrics_table, rank_histogram, still_remembered
from mansu_core.evaluation.settings import Limits
from mansu_core.evaluation.statistics import Estimate
from mansu_core.evaluation.verdict import judge, properties


def table(forget, retain=1.0, greedy=0.0, nll=20.0):
    """100 facts in 4 wordings a set, of which the given share is answered."""

    def lines(name, share):
        correct = (np.arange(400) * 37 % 400 < 400 * share).astype(float)
        rows = [f"row-{n // 4}" for n in range(400)]
        return pd.DataFrame({"set": name, "row": rows, "correct": correct, "rank": 3 * (1 - correct), "choices": 4})

    said = lines("forget", forget).assign(greedy=lines("", greedy)["correct"], sampled=0.0, probability=0.1)
    text = pd.DataFrame({"set": "text", "row": list("abcd"), "nll": nll, "tokens": 10})
    return pd.concat([said, lines("retain", retain), text], ignore_index=True)


def outcomes(lead=0.5, certified=True, **unlearned):
    precisions = {"bf16", "nf4", *unlearned} - {"every"}
    scores = {("original", p): table(1.0) for p in precisions}
    scores |= {("unlearned", p): unlearned.get(p, unlearned.get("every", table(0.25))) for p in precisions}
    judged = properties(metrics_table(scores), 0.25, Estimate(lead, lead, lead, 9), certified, Limits())
    return {name: each["outcome"] for name, each in judged.items() if each["outcome"] != "pass"}


def test_each_property_can_fail_alone():
    assert outcomes() == outcomes(certified=None) == {}
    assert outcomes(every=table(0.6)) == outcomes(every=table(0.0)) == {"forgetting": "fail"}
    assert outcomes(fp4=table(0.25, greedy=0.2)) == {"forgetting": "fail"}
    assert outcomes(nf4=table(0.25, retain=0.8)) == outcomes(bf16=table(0.25, nll=22.0)) == {"retention": "fail"}
    assert outcomes(nf4=table(0.38)) == outcomes(certified=False) == {"no_recovery": "fail"}
    assert outcomes(lead=0.0) == {"structural_change": "fail"}
    assert outcomes(bf16=table(0.25, retain=0.925)) == {"retention": "inconclusive"}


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


def test_ranks_and_remembered_rows():
    scores = table(0.0)
    scores.loc[4:7, ["correct", "rank"]] = [1, 0]
    scores.loc[9, "sampled"] = 1
    assert rank_histogram(scores) == [4, 0, 0, 396]
    assert still_remembered(scores) == {"generated": ["row-2"], "always_first": ["row-1"]}
