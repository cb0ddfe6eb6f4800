"""The order in which rows are trained on, and a trace: everything that makes a run one fixed map T of the weights."""

import json
import random
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from mansu_core.digests import sha256
from mansu_core.finetune.settings import Optimisation, Recipe
from mansu_core.settings import Settings

Batch = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)]


class Trace(Settings):
    schema_version: Literal[1] = 1
    optimiser: Optimisation
    #: Step n draws its dropout masks from `seed` + n.
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    #: Positions among the stage's own examples, which are followed by the skill's.
    batches: Annotated[list[Batch], Field(min_length=1)]
    #: Of the tokens of each batch in turn. A trace that a person wrote may leave it out.
    data_sha256: str | None = None


def plan_batches(recipe: Recipe, own: int, rehearsed: int, seed: int) -> list[list[int]]:
    rng, batches = random.Random(seed), []
    for _ in range(recipe.epochs):
        order = rng.sample(range(own), own)
        for start in range(0, own, recipe.batch_size):
            extra = rng.sample(range(own, own + rehearsed), min(recipe.rehearse, rehearsed))
            batches.append(order[start : start + recipe.batch_size] + extra)
    return batches


def data_identity(examples: Sequence[object], batches: Sequence[Sequence[int]]) -> str:
    return sha256(json.dumps([[examples[n] for n in batch] for batch in batches]).encode())


def make_trace(recipe: Recipe, examples: Sequence[object], own: int, seed: int) -> Trace:
    batches = plan_batches(recipe, own, len(examples) - own, seed)
    optimiser = Optimisation(**{name: getattr(recipe, name) for name in Optimisation.model_fields})
    return Trace(optimiser=optimiser, seed=seed, batches=batches, data_sha256=data_identity(examples, batches))


T = TypeVar("T")


class ShuffledCycle(Iterator[T]):
    """Every value once before any comes twice."""

    def __init__(self, values: Sequence[T], rng: random.Random) -> None:
        self.values, self.rng = values, rng
        self.left: list[int] = []

    def __next__(self) -> T:
        if not self.values:
            raise StopIteration
        if not self.left:
            self.left = self.rng.sample(range(len(self.values)), len(self.values))[::-1]
        return self.values[self.left.pop()]
