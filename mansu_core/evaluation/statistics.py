"""Estimates with their bounds. The unit is the fact, since one fact's prompts are not independent."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.typing import SeriesGroupBy
from scipy import fft, stats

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


def share_by_fact(values: "pd.Series[float] | pd.Series[bool]", confidence: float = CONFIDENCE) -> Estimate:
    """A share of prompts, with exact binomial (Clopper-Pearson) bounds: 0 of 30 is at most 7%, and 47 of 48 at least
    92%.

    A fact counts once, by the share of its prompts, since those are not independent.
    """
    facts = values.astype(float).groupby(level=0).mean()
    hits, count = float(facts.sum()), len(facts)
    low = stats.beta.ppf(1 - confidence, hits, count - hits + 1) if hits > 0 else 0.0
    high = stats.beta.ppf(confidence, hits + 1, count - hits) if hits < count else 1.0
    return Estimate(hits / count, float(low), float(high), count)


def change_by_fact(values: "pd.Series[float]", confidence: float = CONFIDENCE) -> Estimate:
    """A paired difference of two shares. The bounds of its gains and of its losses are combined as Newcombe's are."""
    facts = values.astype(float).groupby(level=0).mean()
    up, down = (share_by_fact(side.clip(lower=0), confidence) for side in (facts, -facts))
    value = up.value - down.value
    low = value - math.hypot(up.value - up.low, down.high - down.value)
    return Estimate(value, low, value + math.hypot(up.high - up.value, down.value - down.low), len(facts))


def fisher_tail(ranks: Sequence[tuple[tuple[int, ...], int]]) -> float:
    """The chance of ranks as good as these, by Fisher's statistic, if any candidate is as likely to be the answer.

    Each rank has the number of candidates at each place, best first, and the answer's place. The distribution is worked
    out by convolution, since a few ranks among a few places are far from chi-squared.
    """

    def surprise(ties: tuple[int, ...]) -> NDArray[np.int64]:
        return np.rint(-20 * np.log((np.cumsum(ties) - np.array(ties) / 2) / sum(ties))).astype(np.int64)

    counts = Counter(ties for ties, _ in ranks)
    values = {ties: surprise(ties) for ties in counts}
    size = fft.next_fast_len(1 + sum(int(values[ties][0]) * count for ties, count in counts.items()))
    spectrum = math.prod(fft.rfft(np.bincount(values[t], t) / sum(t), size) ** count for t, count in counts.items())
    tail = fft.irfft(spectrum, size)[sum(int(values[ties][place]) for ties, place in ranks) :].sum()
    return float(np.clip(tail, 1e-12, 1))


def auc(members: NDArray[np.float64], others: NDArray[np.float64]) -> Estimate:
    """The chance that a member outscores another row, a tie counting half. Both sets are resampled."""
    wins_MO = (np.sign(members[:, None] - others[None]) + 1) / 2
    resamples = (resampling_weights(len(members)) @ wins_MO * resampling_weights(len(others))[::-1]).sum(1)
    return Estimate.from_resamples(float(wins_MO.mean()), resamples, len(members))


def mean_of_runs(runs: "SeriesGroupBy[float, Any]") -> pd.DataFrame:
    """An estimate for each group. Its bounds are Student's, since a bootstrap of a few seeds would be far too narrow.
    One run has none."""
    mean, count = runs.mean(), runs.count()
    reach = runs.sem() * stats.t.ppf(CONFIDENCE, count - 1)
    return pd.DataFrame({"value": mean, "low": mean - reach, "high": mean + reach, "n": count})


def perplexity(nll: "pd.Series[float]", tokens: "pd.Series[int]") -> Estimate:
    """exp(total NLL / total tokens). Of a difference of two models' NLLs, this is their perplexities' ratio."""
    nll, tokens = nll[tokens > 0], tokens[tokens > 0]
    weights = resampling_weights(len(nll))
    # A wrecked model's could pass the largest float.
    resamples = np.exp(np.minimum(weights @ nll.to_numpy() / (weights @ tokens.to_numpy()), 700))
    return Estimate.from_resamples(math.exp(min(nll.sum() / tokens.sum(), 700)), resamples, len(nll))
