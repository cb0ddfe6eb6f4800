"""Computing with other weights than the model's own, with no second copy of them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mansu_core.models.model import Model
from mansu_core.quantization.formats import FourBit, dequantize, quantize_once

#: From an (out, in) matrix to a new one.
Remake = Callable[[Tensor], Tensor]


def replaced_by(matrix: Tensor) -> Remake:
    return lambda _: matrix


class _Remade(torch.autograd.Function):
    """A linear map whose matrix is made for the forward pass, dropped, and made again for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, make: Callable[[], Tensor], bias: Tensor | None) -> Tensor:
        ctx.make = make
        return torch.nn.functional.linear(x, make().to(x.dtype), bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0] @ ctx.make().to(gradients[0].dtype), None, None


@contextmanager
def overlaid(model: Model, packed: Mapping[str, FourBit], remakes: Mapping[str, Remake]) -> Iterator[None]:
    """Matrices in `packed` compute in four bits. Those in `remakes` are then changed by it."""

    def make(name: str, own: Tensor) -> Tensor:
        matrix = dequantize(packed[name]) if name in packed else own
        return remakes[name](matrix) if name in remakes else matrix

    def forward(name: str, own: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
        return _Remade.apply(x, partial(make, name, own), bias)

    with ExitStack() as stack:
        for name in model.quantizable():
            module = model.module(name)
            module.forward = partial(forward, name, model.layout.oriented(module.weight.data), module.bias)
            stack.callback(delattr, module, "forward")
        yield


def in_precision(
    model: Model, precision: str, remakes: Mapping[str, Remake] | None = None
) -> AbstractContextManager[None]:
    """For a model in BF16, and `nf4` or `fp4`."""
    names = model.quantizable() if precision != "bf16" else []
    return overlaid(model, {name: quantize_once(name, model.matrix(name), precision) for name in names}, remakes or {})
