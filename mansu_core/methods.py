"""Each method's weights, floor and defaults. Its loss is in `objectives`. Nothing heavy is imported here."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from mansu_core.architectures import Layout
from mansu_core.errors import InputError
from mansu_core.rows import Row
from mansu_core.settings import Floor, Method, TrainSettings


class Defaults(NamedTuple):
    steps: int
    learning_rate: float
    batch_size: int
    retain_weight: float
    retain_loss: str | None = None
    strength: float | None = None
    floor: Floor = "none"


DEFAULTS: dict[Method, Defaults] = {
    "mansu": Defaults(48, 0.05, 12, 10.0, floor="lattice"),
    "mansu-paper": Defaults(30, 1e-6, 8, 200.0, "kl", floor="tensor"),
    "ga": Defaults(20, 1e-5, 8, 0.0, "nll"),
    "surgical-ga": Defaults(20, 1e-4, 8, 0.0, "nll"),
    "npo": Defaults(20, 3e-5, 8, 1.0, "nll", 0.1),
    "simnpo": Defaults(20, 3e-5, 8, 1.0, "nll", 2.5),
    "gu-simnpo": Defaults(20, 3e-5, 8, 1.0, "nll", 2.5),
    "rmu": Defaults(40, 1e-3, 8, 10.0, None, 2.0),
    "lunar": Defaults(40, 3e-3, 8, 1.0, None, 2.0),
}
#: Those that train the attributed circuit unless told otherwise.
OURS = ("mansu", "mansu-paper")
#: Any other loss's rate through the lattice, in smallest NF4 gaps. It has no per-layer shares to slow it.
LATTICE_RATE = 0.01


def in_gaps(method: Method, floor: Floor) -> bool:
    """Whether the learning rate is in NF4 gaps, or else AdamW's."""
    return method == "mansu" or floor == "lattice"


def with_defaults(settings: TrainSettings, method: Method, floor: Floor, forget: Sequence[Row]) -> TrainSettings:
    own = DEFAULTS[method]
    # A fact comes round 18 times on average for `mansu`, in as many wordings. Otherwise a row comes 5 times.
    rounds = {"mansu": 5 if forget[0].open else 18, "mansu-paper": 0}.get(method, 5)
    own = own._replace(steps=max(own.steps, rounds * len(forget) // (settings.batch_size or own.batch_size)))
    if floor == "lattice" and method != "mansu":
        own = own._replace(learning_rate=LATTICE_RATE)
    return settings.model_copy(update={k: v for k, v in own._asdict().items() if getattr(settings, k, 0) is None})


def circuit_layers(choice: str, attributed: list[int], depth: int, seed: int) -> list[int]:
    if choice == "random":
        return sorted(random.Random(seed).sample(range(depth), len(attributed)))
    return list(range(depth)) if choice == "all" else attributed


def baseline_weights(method: Method, layout: Layout, depth: int, layer: int | None) -> list[str]:
    """The matrices that a baseline trains, as it was published."""
    if layer is not None and layer >= depth:
        raise InputError(f"train.layer is {layer}, and the model's layers are 0 to {depth - 1}.")
    if method == "surgical-ga":
        return layout.down_weights(range(depth // 3, max(depth // 3 + 1, 2 * depth // 3)))
    if method == "rmu":
        last = depth // 4 if layer is None else layer
        return layout.down_weights(range(max(0, last - 2), last + 1))
    if method == "lunar":
        return layout.down_weights([2 * depth // 3 if layer is None else layer])
    return layout.linear_weights(range(depth))
