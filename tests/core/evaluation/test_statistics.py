import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from mansu_core.evaluation.statistics import (
    change_by_fact,
    fisher_tail,
    mean_by_fact,
    mean_of_runs,
    perplexity,
    share_by_fact,
)


def test_interval_matches_the_normal_approximation_and_ignores_repeated_wordings():
    facts = pd.Series(np.random.default_rng(1).normal(size=200))
    estimate, half = mean_by_fact(facts), 1.2816 * facts.std() / np.sqrt(200)
    assert (estimate.low, estimate.high) == pytest.approx((facts.mean() - half, facts.mean() + half), abs=0.012)
    assert mean_by_fact(facts.repeat(10)) == pytest.approx(estimate)


def test_few_prompts_prove_little():
    assert share_by_fact(pd.Series([0.0] * 4)).high == pytest.approx(0.4377, abs=1e-4)


@pytest.mark.parametrize(("hits", "count"), [(47, 48), (0, 30), (30, 30), (3, 10)])
def test_a_rate_has_exact_bounds_in_which_a_fact_counts_once(hits, count):
    facts = pd.Series([1.0] * hits + [0.0] * (count - hits))
    expected = binomtest(hits, count).proportion_ci(0.8)
    assert share_by_fact(facts)[1:3] == share_by_fact(facts.repeat(5))[1:3] == pytest.approx(tuple(expected))


def test_the_bound_on_a_paired_change_holds_as_often_as_it_says():
    rng = np.random.default_rng(0)
    highs = [change_by_fact(pd.Series(rng.choice([1.0, -1.0, 0.0], 30, p=[0.1, 0.02, 0.88]))).high for _ in range(150)]
    assert np.mean(np.array(highs) >= 0.08) >= 0.9 and change_by_fact(pd.Series([0.0] * 29)).high < 0.08


def test_fishers_tail_equals_a_count_of_every_outcome():
    def statistic(places):
        return math.prod(place + 0.5 for place in places)

    outcomes = list(product(range(4), range(8), range(16)))
    for places in ((0, 0, 0), (1, 0, 2), (2, 3, 1), (3, 7, 15)):
        expected = np.mean([statistic(each) <= statistic(places) for each in outcomes])
        assert fisher_tail([((1,) * n, p) for n, p in zip((4, 8, 16), places, strict=True)]) == pytest.approx(
            expected, rel=0.1
        )
    assert fisher_tail([((1, 3), 0), ((3, 1), 0), ((4,), 0)]) == pytest.approx(1 / 4 * 3 / 4), "with ties"


def test_perplexity_weighs_by_tokens():
    assert perplexity(pd.Series([2.0, 10.0]), pd.Series([1, 3])).value == pytest.approx(np.exp(3))


@pytest.mark.parametrize(("count", "t"), [(2, 3.078), (3, 1.886), (6, 1.476), (31, 1.310)])
def test_bounds_over_seeds_match_students_table(count, t):
    estimate = mean_of_runs(pd.Series(range(count)).groupby([0] * count)).loc[0]
    assert estimate.high - estimate.value == pytest.approx(t * pd.Series(range(count)).sem(), rel=1e-3)
