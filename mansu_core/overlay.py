"""Computing with other weights than the model's own, with no second copy of them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from bitsandbytes import matmul_4bit
from torch import Tensor

from mansu_core.hooks import instead
from mansu_core.model import Model
from mansu_core.quantization import FourBit, dequantize

#: From an (out, in) matrix to a new one.
Remake = Callable[[Tensor], Tensor]
_wanted: ContextVar[Tensor | None] = ContextVar("wanted", default=None)


class _Remade(torch.autograd.Function):
    """A linear map whose matrix is made for the forward pass, dropped, and made again for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, make: Callable[[], Tensor], bias: Tensor | None) -> Tensor:
        ctx.make, ctx.wanted = make, _wanted.get()
        return torch.nn.functional.linear(x, make().to(x.dtype), bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        g_BTO, matrix = gradients[0], ctx.make().to(gradients[0].dtype)
        if ctx.wanted is None:
            return g_BTO @ matrix, None, None
        g_BTI = g_BTO.new_zeros((*g_BTO.shape[:2], matrix.shape[1]))
        return g_BTI.index_copy_(1, ctx.wanted, g_BTO.index_select(1, ctx.wanted) @ matrix), None, None


@contextmanager
def gradients_only_at(positions: Tensor | None) -> Iterator[None]:
    """Overlaid layers skip other tokens in the backward pass. `positions` must hold all that attend to any of them."""
    token = _wanted.set(positions)
    try:
        yield
    finally:
        _wanted.reset(token)


@contextmanager
def overlaid(model: Model, packed: Mapping[str, FourBit], remakes: Mapping[str, Remake]) -> Iterator[None]:
    """Matrices in `packed` compute in four bits. Those in `remakes` are then changed by it."""

    def make(name: str, own: Tensor) -> Tensor:
        matrix = dequantize(packed[name]) if name in packed else own
        return remakes[name](matrix) if name in remakes else matrix

    def forward(name: str, own: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
        if x.is_cuda and name in packed and name not in remakes:
            return matmul_4bit(x, *packed[name], bias=bias)
        return _Remade.apply(x, partial(make, name, own), bias)

    with ExitStack() as stack:
        for name in model.quantizable():
            module = model.module(name)
            instead(stack, module, partial(forward, name, model.layout.oriented(module.weight.data), module.bias))
        yield
