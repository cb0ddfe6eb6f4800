"""Gradients of the circuit's matrices as their two factors: G = Σ over tokens of g xᵀ.

Kept apart, the factors give per-example gradients, or a gradient from chosen tokens only, for one backward pass.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mansu_core.errors import MansuError
from mansu_core.models.model import Model, on_input

#: Is given a matrix's name, the token ids, its inputs x and its outputs' gradients g, all (batch, tokens, ...).
Sink = Callable[[str, Tensor, Tensor, Tensor], None]


class _Tap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, x: Tensor, start: Tensor, sink: Callable[[Tensor, Tensor], None]) -> Tensor:
        ctx.sink = sink
        ctx.save_for_backward(x)
        return y.view_as(y)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        ctx.sink(ctx.saved_tensors[0], gradients[0])
        return gradients[0], None, None, None


def backward_into(
    sink: Sink, model: Model, names: Sequence[str], loss_of: Callable[[], Tensor], weight: float = 1.0
) -> float:
    """Returns the unweighted loss. Autograd starts at the lowest of these matrices, so nothing below it is kept."""
    start = torch.zeros((), device=model.device, requires_grad=True)
    ids: list[Tensor] = []

    def tap(name: str, _module: object, inputs: tuple[Tensor, ...], y: Tensor) -> Tensor:
        return _Tap.apply(y, inputs[0].detach(), start, partial(sink, name, ids[-1]))

    with ExitStack() as stack:
        on_input(stack, model.decoder.get_input_embeddings(), ids.append)
        for name in names:
            stack.callback(model.module(name).register_forward_hook(partial(tap, name)).remove)
        loss = loss_of()
        if not loss.isfinite():
            raise MansuError("The loss is not finite. Lower train.learning_rate, or check the model's weights.")
        (weight * loss).backward()
    return loss.item()


class Gradient:
    """One matrix's gradient, held as its factors for as long as they are the smaller."""

    def __init__(self, like: Tensor, home: torch.device, whole: Tensor | None = None) -> None:
        self.shape, self.device, self.home = like.shape, like.device, home
        self.factors: list[tuple[Tensor, Tensor]] = []
        self.folded = whole

    def add(self, x_TI: Tensor, g_TO: Tensor) -> None:
        self.factors.append((x_TI.to(self.home), g_TO.to(self.home)))
        if sum(x.nbytes + g.nbytes for x, g in self.factors) > 4 * self.shape.numel():
            self.folded, self.factors = self.dense().to(self.home), []

    def dense(self, whitener: Tensor | None = None) -> Tensor:
        """In float32, and multiplied by `whitener` on the right."""

        def whitened(matrix: Tensor) -> Tensor:
            matrix = matrix.to(self.device, torch.float32, copy=matrix is self.folded)
            return matrix if whitener is None else matrix @ whitener

        total = None if self.folded is None else whitened(self.folded)
        for x_TI, g_TO in self.factors:
            factors = g_TO.to(self.device, torch.float32).T, whitened(x_TI)
            total = torch.mm(*factors) if total is None else total.addmm_(*factors)
        assert total is not None
        return total
