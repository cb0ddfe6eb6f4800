"""Gradient ascent on the down projections of the middle third of the layers."""

from mansu_core.models.architectures import Layout
from mansu_core.unlearn.method import Defaults, Method, from_loss
from mansu_core.unlearn.methods.ga import ascent


def weights(layout: Layout, depth: int, _: int | None) -> list[str]:
    return layout.down_weights(range(depth // 3, max(depth // 3 + 1, 2 * depth // 3)))


METHOD = Method("surgical-ga", Defaults(20, 1e-4, 8, 0.0, "nll"), from_loss(ascent), weights)
