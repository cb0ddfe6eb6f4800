"""Means with bootstrap intervals. Facts are resampled, since one fact's paraphrases are not independent."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

RESAMPLES = 2000
#: Each end of an interval is a one-sided bound at this confidence.
CONFIDENCE = 0.90


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    #: How many facts, pairs or paragraphs were resampled.
    n: int

    @classmethod
    def from_resamples(cls, value: float, resamples: NDArray[np.float64], n: int) -> "Estimate":
        low, high = np.quantile(resamples, [1 - CONFIDENCE, CONFIDENCE])
        return cls(value, min(float(low), value), max(float(high), value), n)


def resampling_weights(count: int) -> NDArray[np.float64]:
    """(RESAMPLES, count) weights: each row's product with a sample is one bootstrap mean."""
    return np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), size=RESAMPLES) / count


def mean_by_fact(values: "pd.Series[float]") -> Estimate:
    """The mean over facts of each fact's mean. The index's first level names the fact."""
    facts = values.astype(float).groupby(level=0).mean().to_numpy()
    return Estimate.from_resamples(float(facts.mean()), resampling_weights(len(facts)) @ facts, len(facts))


def share_by_fact(values: "pd.Series[float]") -> Estimate:
    """As `mean_by_fact`, for a share of prompts or a difference of two.

    A bootstrap of equal values has no spread, and would let four prompts prove anything. So the upper end is at
    least the exact binomial bound for no hits: 0 of 30 is reported as at most 7%.
    """
    estimate = mean_by_fact(values)
    return estimate._replace(high=max(estimate.high, 1 - (1 - CONFIDENCE) ** (1 / len(values))))


def auc(members: NDArray[np.float64], others: NDArray[np.float64]) -> Estimate:
    """The chance that a member outscores another row, a tie counting half. Both sets are resampled."""
    wins_MO = (np.sign(members[:, None] - others[None]) + 1) / 2
    resamples = (resampling_weights(len(members)) @ wins_MO * resampling_weights(len(others))[::-1]).sum(1)
    return Estimate.from_resamples(float(wins_MO.mean()), resamples, len(members))


def mean_of_runs(values: Sequence[float]) -> Estimate:
    """With Student's bounds, since a bootstrap of a few seeds would be far too narrow. One run has none."""
    mean, freedom = fmean(values), len(values) - 1
    if not freedom:
        return Estimate(mean, math.nan, math.nan, 1)
    reach = float(stats.t.ppf(CONFIDENCE, freedom) * stats.sem(values))
    return Estimate(mean, mean - reach, mean + reach, len(values))


def perplexity(nll: "pd.Series[float]", tokens: "pd.Series[int]") -> Estimate:
    """exp(total NLL / total tokens). Of a difference of two models' NLLs, this is their perplexities' ratio."""
    nll, tokens = nll[tokens > 0], tokens[tokens > 0]
    weights = resampling_weights(len(nll))
    # A wrecked model's could pass the largest float.
    resamples = np.exp(np.minimum(weights @ nll.to_numpy() / (weights @ tokens.to_numpy()), 700))
    return Estimate.from_resamples(math.exp(min(nll.sum() / tokens.sum(), 700)), resamples, len(nll))
