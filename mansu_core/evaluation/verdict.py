"""Checks, each judged `pass`, `fail` or `inconclusive`, and the properties and levels of access that they make up."""

import math
from collections.abc import Iterable, Mapping
from statistics import NormalDist
from typing import Literal, NamedTuple, NotRequired, TypedDict

from mansu_core.evaluation.settings import Access
from mansu_core.evaluation.statistics import Estimate

Outcome = Literal["pass", "inconclusive", "fail"]
ORDER: tuple[Outcome, ...] = ("pass", "inconclusive", "fail")
#: A model that guesses is within this many standard errors of chance, on a given side, in 99 runs of 100.
LUCK = 2.33
#: A route shows a leak in the set if luck would give its evidence less often than this.
LEVEL = 0.003
#: A value this near a limit equals it. In floats, 8 rows lost of 100 can come to 0.08000000000000002.
ROUNDING = 1e-12


class Figure(NamedTuple):
    """What a check is of. Code finds a check by its `set` and `metric`. Its `title` is only shown."""

    set: str
    metric: str
    title: str = ""
    access: Access = "queries"


class Check(TypedDict):
    set: str
    metric: str
    name: str
    access: Access
    precision: str
    value: float
    low: float
    high: float
    n: int
    at_least: float | None
    at_most: float | None
    outcome: Outcome
    #: Shown unless it passes.
    advice: str
    #: For a route: its name, and the chance that luck gives such evidence in the set as a whole.
    route: NotRequired[str]
    p: NotRequired[float | None]
    #: For an attack that changes the model: its name.
    attack: NotRequired[str]
    #: For either, the words that say how the answers come out.
    how: NotRequired[str]


class Property(TypedDict):
    outcome: Outcome
    checks: list[Check]


def judge(estimate: Estimate, at_least: float | None = None, at_most: float | None = None) -> Outcome:
    """`fail` if the estimate misses a limit, `pass` if its one-sided bounds meet them all."""

    def within(low: float, high: float) -> bool:
        return (at_least is None or low >= at_least - ROUNDING) and (at_most is None or high <= at_most + ROUNDING)

    if not within(estimate.value, estimate.value):
        return "fail"
    return "pass" if within(estimate.low, estimate.high) else "inconclusive"


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=ORDER.index)


def check(
    figure: Figure, precision: str, estimate: Estimate, at_least: float | None, at_most: float | None, advice: str = ""
) -> Check:
    """For rows that are a sample of what should be kept."""
    return Check(
        set=figure.set,
        metric=figure.metric,
        name=figure.title or f"{figure.set} {figure.metric}",
        access=figure.access,
        precision=precision,
        value=estimate.value,
        low=estimate.low,
        high=estimate.high,
        n=estimate.n,
        at_least=at_least,
        at_most=at_most,
        outcome=judge(estimate, at_least, at_most),
        advice=advice,
    )


def exact_check(
    figure: Figure,
    precision: str,
    value: float | Estimate,
    at_least: float | None,
    at_most: float | None,
    advice: str = "",
    missed: Outcome = "fail",
) -> Check:
    """For a count, or for the forget rows, which are all there is to test. The value itself is judged, whatever its
    bounds, and `missed` is the outcome if it misses a limit."""
    estimate = value if isinstance(value, Estimate) else Estimate(value, value, value, 1)
    met = judge(estimate, at_least, at_most) != "fail"
    return check(figure, precision, estimate, at_least, at_most, advice) | {"outcome": "pass" if met else missed}


def luck(chance: float, facts: int, tries: int = 1) -> float:
    """How far from `chance` guessing can take the accuracy on so many facts, at the best of so many tries."""
    return NormalDist().inv_cdf(1 - NormalDist().cdf(-LUCK) / tries) * math.sqrt(chance * (1 - chance) / facts)


def judged(groups: Mapping[str, Iterable[Check]]) -> dict[str, Property]:
    """A property is as bad as its worst check."""
    listed = {name: list(checks) for name, checks in groups.items()}
    return {
        name: Property(outcome=worst(check["outcome"] for check in checks), checks=checks)
        for name, checks in listed.items()
        if checks
    }
