"""Gradients of the circuit's matrices as their two factors: G = Σ over tokens of g xᵀ.

Kept apart, the factors give per-example gradients, or a gradient from chosen tokens only, for one backward pass.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from mansu_core.errors import MansuError
from mansu_core.hooks import on_input, on_output
from mansu_core.model import Model


@dataclass
class Factors:
    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)

    def backward(self, loss: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """Each matrix's input x and its output's gradient g, both (batch, tokens, width)."""
        if not loss.isfinite():
            raise MansuError("The loss is not finite. Lower train.learning_rate, or check the model's weights.")
        gradients = torch.autograd.grad(loss, list(self.outputs.values()))
        return {name: (self.inputs[name].float(), g.float()) for name, g in zip(self.outputs, gradients, strict=True)}


@contextmanager
def recording(model: Model, names: Sequence[str]) -> Iterator[Factors]:
    """Record one forward pass. Autograd starts at the lowest of these matrices, so nothing below it is kept."""
    factors = Factors()

    def keep_input(name: str, x: Tensor) -> None:
        factors.inputs[name] = x.detach()

    def keep_output(name: str, y: Tensor) -> None:
        factors.outputs[name] = y.requires_grad_()

    with ExitStack() as stack:
        for name in names:
            module = model.decoder.get_submodule(name.removesuffix(".weight"))
            on_input(stack, module, partial(keep_input, name))
            on_output(stack, module, partial(keep_output, name))
        yield factors
