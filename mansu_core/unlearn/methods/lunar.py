"""LUNAR (arXiv:2502.07218), which steers the activations on forget rows to those of "I don't know"."""

from mansu_core.lazy import deferred
from mansu_core.models.architectures import Layout
from mansu_core.unlearn.method import Defaults, Method


def weights(layout: Layout, depth: int, layer: int | None) -> list[str]:
    return layout.down_weights([2 * depth // 3 if layer is None else layer])


METHOD = Method(
    "lunar",
    Defaults(40, 3e-3, 8, 1.0, strength=2.0),
    deferred("mansu_core.unlearn.objectives.activations:IgnoranceTarget"),
    weights,
    keys=("layer",),
)
