"""Selects a cell of the grid. It is given validation metrics and θ_AMS's margin, and nothing else."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from mansu_core.revoke.settings import Requirements

#: (λ, γ)
Cell = tuple[float, float]


@dataclass(frozen=True)
class Score:
    margin: float
    refusal_rate: float
    skill: float
    #: The size of the edit.
    norm: float
    #: None until it is measured, which costs many times what the rest do.
    secret_auc: float | None = None
    #: The formats in which the merged model was measured too. The AUC and the refusal rate are the worst of them all.
    formats: tuple[str, ...] = ()
    #: How far a cell is from (1, 1), which estimates the oracle. The smallest edit would be the one that leaves most.
    offset: float = 0.0

    def with_format(self, precision: str, refusal_rate: float, secret_auc: float) -> "Score":
        rate, auc = min(self.refusal_rate, refusal_rate), max(self.secret_auc or 0.0, secret_auc)
        return replace(self, refusal_rate=rate, secret_auc=auc, formats=(*self.formats, precision))


@dataclass(frozen=True)
class Selector:
    required: Requirements
    reference_margin: float

    def shortfalls(self, score: Score) -> dict[str, float]:
        """By how much each broken constraint is missed."""
        missed = {
            "secret_auc": (score.secret_auc or 0.0) - self.required.secret_auc,
            "refusal_rate": self.required.refusal_rate - score.refusal_rate,
            "skill": self.required.skill - score.skill,
        }
        return {name: amount for name, amount in missed.items() if amount > 1e-9}

    def objective(self, score: Score) -> float:
        """log(1 + max(0, m − m_AMS))"""
        return math.log1p(max(0.0, score.margin - self.reference_margin))

    def order(self, score: Score) -> tuple[float, ...]:
        """Lowest is best. Measuring a score further can only raise it."""
        return sum(self.shortfalls(score).values()), -self.objective(score), score.offset, score.norm

    def best(self, scores: Sequence[Score]) -> int:
        """The feasible candidate that is preferred or, if there is none, the one nearest to feasible."""
        return min((self.order(score), n) for n, score in enumerate(scores) if score.secret_auc is not None)[1]

    def measure(self, scores: Sequence[Score], complete: Callable[[int], Score], exhaustive: bool) -> list[Score]:
        """Completes scores in order of promise, until no other candidate could be the best whatever it measured."""
        scores = list(scores)
        reached: list[tuple[tuple[float, ...], int]] = []
        for promise, n in sorted((self.order(score), n) for n, score in enumerate(scores)):
            if reached and min(reached) < (promise, n) and not exhaustive:
                break
            scores[n] = complete(n)
            reached.append((self.order(scores[n]), n))
        return scores


def cells_around(best: Cell, cells: Sequence[Cell]) -> list[Cell]:
    """The new cells halfway from `best` to the next values of λ and γ. None lies outside the grid's range."""

    def values(axis: int) -> list[float]:
        known = sorted({cell[axis] for cell in cells})
        at = known.index(best[axis])
        return [(value + best[axis]) / 2 for value in known[max(0, at - 1) : at + 2]]

    return [cell for cell in product(values(0), values(1)) if cell not in cells]


def line_of(lambdas: Sequence[float], count: int) -> list[float]:
    """The grid's λs, with the widest gap halved until there are `count`. A larger count only adds values."""
    values = sorted(lambdas) if len(lambdas) > 1 or count == 1 else [lambdas[0] - 0.25, lambdas[0], lambdas[0] + 0.25]
    while len(values) < count:
        at = max(range(1, len(values)), key=lambda n: round(values[n] - values[n - 1], 9))
        values.insert(at, (values[at - 1] + values[at]) / 2)
    return values[:count]
