"""An optimiser's running average for one matrix, in float32 or in bitsandbytes' dynamic 8-bit blocks."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from bitsandbytes.functional import dequantize_blockwise, quantize_blockwise
from torch import Tensor

BLOCK = 256


class Moment:
    """Eight bits span too few orders of magnitude for `squares`, so their roots are kept."""

    def __init__(self, like: Tensor, eight_bit: bool, squares: bool = False) -> None:
        self.values, self.scale_B, self.squares = torch.zeros(like.shape, device=like.device), None, squares
        if eight_bit:
            self._keep(self.values)

    @contextmanager
    def opened(self) -> Iterator[Tensor]:
        """In float32, to be changed in place."""
        if self.scale_B is None:
            yield self.values
            return
        values = dequantize_blockwise(self.values, absmax=self.scale_B, blocksize=BLOCK)
        yield values.square_() if self.squares else values
        self._keep(values.sqrt_() if self.squares else values)

    def _keep(self, values: Tensor) -> None:
        self.values, state = quantize_blockwise(values, blocksize=BLOCK)
        self.scale_B = state.absmax

    def state(self, name: str) -> dict[str, Tensor]:
        return {name: self.values} | ({} if self.scale_B is None else {f"{name}-scale": self.scale_B})
