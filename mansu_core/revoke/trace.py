"""A trace: everything that makes a training run one fixed map T from weights to weights."""

import hashlib
import json
import random
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from mansu_core.revoke.settings import Optimisation, Recipe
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
    return hashlib.sha256(json.dumps([[examples[n] for n in batch] for batch in batches]).encode()).hexdigest()


def make_trace(recipe: Recipe, examples: Sequence[object], own: int, seed: int) -> Trace:
    batches = plan_batches(recipe, own, len(examples) - own, seed)
    optimiser = Optimisation(**{name: getattr(recipe, name) for name in Optimisation.model_fields})
    return Trace(optimiser=optimiser, seed=seed, batches=batches, data_sha256=data_identity(examples, batches))
