"""Small references to weights in the store, and the model that they are loaded into."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from safetensors.torch import load

from mansu_core.errors import InputError
from mansu_core.prompts import Codec
from mansu_core.revoke.papers import Question
from mansu_core.revoke.sidecar import Theta, combine, random_like
from mansu_core.revoke.tuning import Adapter, Tunable, make_tunable
from mansu_tasks.job import Job
from mansu_tasks.store import Artifact, Store, to_json

WEIGHTS = "weights.safetensors"
_kept: ContextVar[dict[bytes, tuple[Tunable, Codec]] | None] = ContextVar("kept", default=None)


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

    def read(self, store: Store, edit: Theta | None = None) -> Theta:
        start = self.start.read(store)
        return combine((1, start), (1, edit or self.edit(store))) if self.moves else start


def check_same_tensors(store: Store, weights: Mapping[str, Weights]) -> None:
    shapes = {role: {name: t.shape for name, t in each.read(store).items()} for role, each in weights.items()}
    for role, own in shapes.items():
        if odd := own.items() ^ shapes["safety"].items():
            raise InputError(f"The {role} and safety checkpoints have different tensors, such as {min(odd)[0]}.")


def read_paper(store: Store, artifact: Artifact) -> list[Question]:
    return [Question(*fields) for fields in store.read_json(artifact, "questions.json")]


@contextmanager
def one_model() -> Iterator[None]:
    """Inside, steps share a loaded model. Loading it afresh for each of many cells would cost more than scoring."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def forget_model() -> None:
    """To be called before another model is loaded, so that two are never held."""
    (_kept.get() or {}).clear()


def tunable_at(job: Job, adapter: Adapter, theta: Theta) -> tuple[Tunable, Codec]:
    """The caller may change θ, and nothing else."""
    kept, key = _kept.get(), to_json([job.identity(), adapter])
    kept = {} if kept is None else kept
    if key not in kept:
        kept.clear()
        model, codec = job.load()
        kept[key] = make_tunable(model, adapter), codec
    kept[key][0].assign(theta)
    return kept[key]
