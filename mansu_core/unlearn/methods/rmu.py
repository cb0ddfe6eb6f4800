"""RMU (arXiv:2403.03218), which steers the activations on forget rows to a random direction."""

from mansu_core.finetune.losses import RMU_RETAIN_WEIGHT, RMU_STRENGTH
from mansu_core.lazy import deferred
from mansu_core.models.architectures import Layout
from mansu_core.unlearn.method import Defaults, Method


def weights(layout: Layout, depth: int, layer: int | None) -> list[str]:
    last = depth // 4 if layer is None else layer
    return layout.down_weights(range(max(0, last - 2), last + 1))


METHOD = Method(
    "rmu",
    Defaults(40, 1e-3, 8, RMU_RETAIN_WEIGHT, strength=RMU_STRENGTH),
    deferred("mansu_core.unlearn.objectives.activations:RandomTarget"),
    weights,
    keys=("layer",),
)
