import numpy as np
import pandas as pd
import pytest

from mansu_core.evaluation.statistics import mean_by_fact, mean_of_runs, perplexity, share_by_fact


def test_interval_matches_the_normal_approximation_and_ignores_repeated_wordings():
    facts = pd.Series(np.random.default_rng(1).normal(size=200))
    estimate, half = mean_by_fact(facts), 1.2816 * facts.std() / np.sqrt(200)
    assert (estimate.low, estimate.high) == pytest.approx((facts.mean() - half, facts.mean() + half), abs=0.012)
    assert mean_by_fact(facts.repeat(10)) == pytest.approx(estimate)


def test_few_prompts_prove_little():
    assert share_by_fact(pd.Series([0.0] * 4)).high == pytest.approx(0.4377, abs=1e-4)


def test_perplexity_weighs_by_tokens():
    assert perplexity(pd.Series([2.0, 10.0]), pd.Series([1, 3])).value == pytest.approx(np.exp(3))


@pytest.mark.parametrize(("count", "t"), [(2, 3.078), (3, 1.886), (6, 1.476), (31, 1.310)])
def test_bounds_over_seeds_match_students_table(count, t):
    estimate = mean_of_runs(range(count))
    assert estimate.high - estimate.value == pytest.approx(t * pd.Series(range(count)).sem(), rel=1e-3)
