"""Computing with other weights than the model's own, with no second copy of them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from bitsandbytes import matmul_4bit
from torch import Tensor

from mansu_core.hooks import instead
from mansu_core.model import Model
from mansu_core.quantization import BLOCK, FourBit, dequantize

#: From an (out, in) matrix to a new one.
Remake = Callable[[Tensor], Tensor]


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

    def make(name: str) -> Tensor:
        return remakes[name](dequantize(packed[name]) if name in packed else model.matrix(name))

    def forward(name: str, bias: Tensor | None, x: Tensor) -> Tensor:
        if name in remakes:
            return _Remade.apply(x, partial(make, name), bias)
        if x.shape[-1] % BLOCK:  # matmul_4bit would use the kernel that `dequantize` avoids.
            return _Remade.apply(x, partial(dequantize, packed[name]), bias)
        return matmul_4bit(x, *packed[name], bias=bias)

    with ExitStack() as stack:
        for name in {*packed, *remakes}:
            module = model.module(name)
            instead(stack, module, partial(forward, name, module.bias))
        yield
