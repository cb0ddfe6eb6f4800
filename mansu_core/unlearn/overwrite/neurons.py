"""Some of one MLP's neurons, which can be run and trained without the others.

Shapes: N tokens, D model width, I the MLP's neurons, J those that are chosen.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import linear

from mansu_core.models.model import Model


@dataclass(frozen=True)
class Neurons:
    model: Model
    layer: int
    chosen_J: Tensor

    @classmethod
    def all(cls, model: Model, layer: int) -> "Neurons":
        count = model.matrix(*model.layout.down_weights([layer])).shape[1]
        return cls(model, layer, torch.arange(count, device=model.device))

    @property
    def names(self) -> list[str]:
        """The MLP's matrices. The neurons are columns of the last, and rows of the others."""
        return self.model.layout.circuit_weights([self.layer])

    def _rows(self, values: Tensor) -> Tensor:
        """Phi-3 keeps the gate's rows and the up projection's in one matrix."""
        return values.unflatten(0, (-1, self.model.matrix(self.names[-1]).shape[1]))[:, self.chosen_J].flatten(0, 1)

    def part(self, name: str, matrix: Tensor) -> Tensor:
        """Their share of anything that is shaped like the named matrix."""
        return matrix[:, self.chosen_J] if name == self.names[-1] else self._rows(matrix)

    def run(self, weights: Sequence[Tensor], input_ND: Tensor) -> tuple[Tensor, Tensor]:
        """With these parts of the matrices: the neurons' activations, and what they add to the MLP's output."""
        activations: list[Tensor] = []

        def down(activations_NJ: Tensor) -> Tensor:
            activations.append(activations_NJ)
            return linear(activations_NJ, weights[-1])

        with ExitStack() as stack:
            for name, weight in zip(self.names, weights, strict=True):
                module = self.model.module(name)
                if name == self.names[-1]:
                    module.forward = down
                else:
                    bias = None if module.bias is None else self._rows(module.bias)
                    module.forward = partial(linear, weight=weight, bias=bias)
                stack.callback(delattr, module, "forward")
            output_ND = self.model.blocks[self.layer].get_submodule(self.model.layout.mlp)(input_ND)
        return activations[0], output_ND

    def written(self, output_ND: Tensor, change_ND: Tensor) -> Tensor:
        """The change in the residual stream, given one in the MLP's output. Gemma norms that, and Granite scales it."""
        if norm_name := self.model.layout.mlp_post_norm:
            norm = self.model.blocks[self.layer].get_submodule(norm_name)
            change_ND = norm(output_ND + change_ND) - norm(output_ND.float())
        scale = getattr(self.model.config, "residual_multiplier", 1)
        return change_ND if scale == 1 else change_ND * scale
