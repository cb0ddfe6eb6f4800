"""The fine-tuning step that `teach` and `revoke` share, and small references to the weights that it makes."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
from safetensors.torch import load, save

from mansu_core.data.prompts import Codec
from mansu_core.digests import to_json
from mansu_core.errors import InputError
from mansu_core.finetune.loop import fine_tune
from mansu_core.finetune.trace import Trace
from mansu_core.finetune.tunable import Adapter, Theta, Tunable, combine, make_tunable
from mansu_core.models.model import Model
from mansu_core.revoke.sidecar import random_like
from mansu_core.revoke.splits import Question, example_spans
from mansu_tasks.context import Context
from mansu_tasks.payloads import dump_table
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store

WEIGHTS = "weights.safetensors"
#: The precision of weights that are scored as they were trained, with no rounding.
TRAINED = "trained"


@dataclass(frozen=True)
class Weights:
    artifact: Artifact
    file: str = WEIGHTS

    @property
    def digest(self) -> str:
        return self.artifact.checksums[self.file]

    def read(self, store: Store) -> Theta:
        return load(store.read(self.artifact, self.file))


@dataclass(frozen=True)
class Point:
    """`start` plus a weighted sum of `moves` or, with `noise`, plus a random edit of that size from that seed."""

    start: Weights
    moves: tuple[tuple[float, Weights], ...] = ()
    noise: int | None = None

    def moved(self, weight: float, direction: Weights) -> "Point":
        """A zero weight is left out, so that equal points share their results."""
        return Point(self.start, (*self.moves, (float(weight), direction))) if weight else self

    def edit(self, store: Store) -> Theta:
        if not self.moves:
            return {}
        edit = combine(*((weight, direction.read(store)) for weight, direction in self.moves))
        return edit if self.noise is None else random_like(edit, self.noise)

    def read(self, store: Store) -> Theta:
        start = self.start.read(store)
        return combine((1, start), (1, self.edit(store))) if self.moves else start


def check_same_tensors(store: Store, weights: Mapping[str, Weights]) -> None:
    shapes = {role: {name: t.shape for name, t in each.read(store).items()} for role, each in weights.items()}
    for role, own in shapes.items():
        if odd := own.items() ^ shapes["safety"].items():
            raise InputError(f"The {role} and safety checkpoints have different tensors, such as {min(odd)[0]}.")


def load_questions(store: Store, artifact: Artifact) -> list[Question]:
    return [Question(*fields) for fields in store.read_json(artifact, "questions.json")]


def kept_tunable(ctx: Context, adapter: Adapter) -> tuple[Tunable, Codec]:
    """It holds whichever θ it was last given. The caller may change θ, and nothing else."""
    if (key := to_json([ctx.identity(), adapter])) not in ctx.kept:
        model, codec = ctx.load()
        ctx.kept[key] = make_tunable(model, adapter), codec
    tunable, codec = ctx.kept[key]
    return tunable, codec


def tunable_at(ctx: Context, adapter: Adapter, theta: Theta) -> tuple[Tunable, Codec]:
    tunable, codec = kept_tunable(ctx, adapter)
    tunable.assign(theta)
    return tunable, codec


def merged_at(ctx: Context, adapter: Adapter, theta: Theta) -> tuple[Model, Codec]:
    """A fresh plain model, which the step may overwrite."""
    model, codec = ctx.load()
    tunable = make_tunable(model, adapter)
    tunable.assign(theta)
    tunable.merged().requires_grad_(False)
    return model, codec


@step("fine-tune", sensitive=True)
def run_trace(ctx: Context, adapter: Adapter, start: Point | None, examples: Artifact, trace: Trace) -> Files:
    """Every stage, the replay, the endpoints and the oracle. With no `start`, from the base model."""
    if start:
        tunable, codec = tunable_at(ctx, adapter, start.read(ctx.store))
    else:
        model, codec = ctx.load()
        tunable = make_tunable(model, adapter, trace.seed)
    losses = fine_tune(tunable, example_spans(codec, load_questions(ctx.store, examples)), trace)
    return {WEIGHTS: save(tunable.theta()), "curve.parquet": dump_table(pd.DataFrame({"loss": losses}))}
