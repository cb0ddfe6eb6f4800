"""Checks, each judged `pass`, `fail` or `inconclusive`, and the properties that they make up."""

import math
from collections.abc import Iterable, Mapping
from statistics import NormalDist
from typing import Any, Literal

from mansu_core.evaluation.statistics import Estimate

Outcome = Literal["pass", "inconclusive", "fail"]
ORDER: tuple[Outcome, ...] = ("pass", "inconclusive", "fail")
#: Its `name`, `precision`, estimate, limits and `outcome`, and the `advice` that is shown unless it passes.
Check = dict[str, Any]
#: A model that guesses is within this many standard errors of chance, on a given side, in 99 runs of 100.
LUCK = 2.33
#: A route shows a leak in the set if luck would give its evidence less often than this.
LEVEL = 0.003
#: A value this near a limit equals it. In floats, 8 rows lost of 100 can come to 0.08000000000000002.
ROUNDING = 1e-12


def judge(estimate: Estimate, at_least: float | None = None, at_most: float | None = None) -> Outcome:
    """`fail` if the estimate misses a limit, `pass` if its one-sided bounds meet them all."""

    def within(low: float, high: float) -> bool:
        return (at_least is None or low >= at_least - ROUNDING) and (at_most is None or high <= at_most + ROUNDING)

    if not within(estimate.value, estimate.value):
        return "fail"
    return "pass" if within(estimate.low, estimate.high) else "inconclusive"


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=ORDER.index)


def check(name: str, precision: str, estimate: Estimate, low: float | None, high: float | None) -> Check:
    """For rows that are a sample of what should be kept."""
    bounds = {"at_least": low, "at_most": high, "outcome": judge(estimate, low, high)}
    return {"name": name, "precision": precision, **estimate._asdict(), **bounds}


def exact_check(name: str, precision: str, value: float, low: float | None, high: float | None) -> Check:
    return check(name, precision, Estimate(value, value, value, 1), low, high)


def census_check(
    name: str, precision: str, estimate: Estimate, low: float | None, high: float | None, lucky: bool = False
) -> Check:
    """For the forget rows, which are all there is to test, so that the estimate itself is judged. One that misses its
    limit is inconclusive if a model that guesses might have been so `lucky`."""
    outcome = exact_check(name, precision, estimate.value, low, high)["outcome"]
    return check(name, precision, estimate, low, high) | {
        "outcome": "inconclusive" if lucky and outcome == "fail" else outcome
    }


def luck(chance: float, facts: int, tries: int = 1) -> float:
    """How far from `chance` guessing can take the accuracy on so many facts, at the best of so many tries."""
    return NormalDist().inv_cdf(1 - NormalDist().cdf(-LUCK) / tries) * math.sqrt(chance * (1 - chance) / facts)


def judged(found: Mapping[str, Iterable[Check]]) -> dict[str, Any]:
    """A property is as bad as its worst check."""
    groups = {name: list(checks) for name, checks in found.items()}
    return {name: {"outcome": worst(c["outcome"] for c in own), "checks": own} for name, own in groups.items() if own}
