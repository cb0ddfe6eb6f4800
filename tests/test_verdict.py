import numpy as np
import pandas as pd
import pytest
import torch

from mansu_core.metrics import metrics_table, rank_histogram, still_remembered
from mansu_core.settings import PRECISIONS, Limits
from mansu_core.statistics import Estimate, mean_by_fact, mean_of_runs, perplexity, share_by_fact
from mansu_core.structure import activation_shift, cad, compare_maps
from mansu_core.verdict import judge, properties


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
    scores = {("original", p): table(1.0) for p in PRECISIONS}
    scores |= {("unlearned", p): unlearned.get(p, unlearned.get("every", table(0.25))) for p in PRECISIONS}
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


def test_interval_matches_the_normal_approximation_and_ignores_repeated_wordings():
    facts = pd.Series(np.random.default_rng(1).normal(size=200))
    estimate, half = mean_by_fact(facts), 1.2816 * facts.std() / np.sqrt(200)
    assert (estimate.low, estimate.high) == pytest.approx((facts.mean() - half, facts.mean() + half), abs=0.012)
    assert mean_by_fact(facts.repeat(10)) == pytest.approx(estimate)


def test_few_prompts_prove_little():
    assert share_by_fact(pd.Series([0.0] * 4)).high == pytest.approx(0.4377, abs=1e-4)


def test_perplexity_weighs_by_tokens():
    assert perplexity(pd.Series([2.0, 10.0]), pd.Series([1, 3])).value == pytest.approx(np.exp(3))


def test_ranks_and_remembered_rows():
    scores = table(0.0)
    scores.loc[4:7, ["correct", "rank"]] = [1, 0]
    scores.loc[9, "sampled"] = 1
    assert rank_histogram(scores) == [4, 0, 0, 396]
    assert still_remembered(scores) == {"generated": ["row-2"], "always_first": ["row-1"]}


def test_cad_by_hand():
    scores = torch.tensor([1.0, -3.0])
    assert [float(cad(scores, after)) for after in (scores, 0 * scores, -scores, torch.tensor([2.0, -3.0]))] == [
        0,
        1,
        2,
        0.25,
    ]


def test_cad_reads_only_edges_into_the_circuit():
    torch.manual_seed(0)
    before = torch.randn(5, 4, 3)
    maps = compare_maps(before, before * torch.tensor([0.5, 9.0, 0.5]), before * 0.9, [0, 2])
    assert [maps[key] for key in ("cad", "control", "cosine", "norm_ratio")] == pytest.approx(
        [0.5, 0.1, 1, 0.5], abs=1e-6
    )
    assert maps["lead"]["low"] == pytest.approx(0.4, abs=1e-6)


def test_activation_shift_by_hand():
    before = torch.tensor([[[3.0, 4.0]], [[0.0, 2.0]]])
    after = torch.tensor([[[3.0, 5.0]], [[0.0, 3.0]]])
    assert activation_shift(before, after, [0]) == pytest.approx({"as_c": 0.2, "as_nc": 0.5})


@pytest.mark.parametrize(("count", "t"), [(2, 3.078), (3, 1.886), (6, 1.476), (31, 1.310)])
def test_bounds_over_seeds_match_students_table(count, t):
    estimate = mean_of_runs(range(count))
    assert estimate.high - estimate.value == pytest.approx(t * pd.Series(range(count)).sem(), rel=1e-3)
