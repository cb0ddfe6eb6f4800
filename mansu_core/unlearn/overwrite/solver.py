"""Goes up the chosen MLPs one at a time, so that each makes up for what those below it left undone."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from mansu_core.evaluation.attacks.mlp_skipping import mlp_skipped
from mansu_core.models.model import Model
from mansu_core.models.overlay import in_precision, replaced_by
from mansu_core.quantization.edits import Change
from mansu_core.unlearn.overwrite.fitting import Fit, Tokens, fit_mlp, in_format, selective_neurons
from mansu_core.unlearn.overwrite.states import Material, Part, Stretch, hidden_states

T = TypeVar("T")
#: A token whose donor differs from it by more than so many times the upper quartile is left as it is.
OUTLYING = 2.5
PARTS: tuple[Part, ...] = ("mlp_input", "mlp_output", "block_output")


@dataclass
class Solver:
    """Making one reads the original's hidden states, which every later fit reuses. The texts take the `precisions` in
    turn, and their donors and held tokens are read in the same one, so nothing goes to repairing 4-bit noise."""

    model: Model
    material: Material
    layers: Sequence[int]
    precisions: Sequence[str]
    stored: Mapping[str, Tensor]
    frozen: Mapping[str, Tensor]

    def __post_init__(self) -> None:
        model, layers = self.model, self.layers
        self.sites, self.original, self.skipped, self.donors, self.held = {}, {}, {}, {}, {}
        for precision in self.precisions:
            overwrites = self._share(self.material.overwrites, precision)
            self.sites[precision] = [Stretch(overwrite.tokens) for overwrite in overwrites]
            with self.using({}, precision):
                self.original[precision] = hidden_states(model, self.sites[precision], layers, *PARTS)
                with mlp_skipped(model, layers[0], {overwrite.tokens[-1] for overwrite in self.material.overwrites}):
                    self.skipped[precision] = hidden_states(model, self.sites[precision], layers, *PARTS)
                donors = [Stretch(overwrite.donor) for overwrite in overwrites]
                self.donors[precision] = hidden_states(model, donors, layers, "block_output")
                self.held[precision] = [
                    hidden_states(model, self._share(stretches, precision), layers, *PARTS[:2])
                    for stretches in (self.material.near, self.material.general)
                    if stretches
                ]

    def _share(self, values: Sequence[T], precision: str) -> Sequence[T]:
        return values[self.precisions.index(precision) :: len(self.precisions)] or values

    def using(self, edit: Mapping[str, Change], precision: str) -> AbstractContextManager[None]:
        """The model computes as it would with this edit, once loaded in `precision`."""
        matrices = {name: in_format(change.applied_to(self.stored[name]), precision) for name, change in edit.items()}
        dtype = self.model.head.dtype
        return in_precision(self.model, precision, {n: replaced_by(m.to(dtype)) for n, m in matrices.items()})

    def fit(
        self, layer: int, below: Mapping[str, Change], strength: float, fit: Fit
    ) -> tuple[dict[str, Change], list[dict[str, Any]]]:
        """The layer's output is to be h + strength · (the donor's − h), where h is the original's.

        It is fitted on the inputs that it gets from the edit `below` it, on those that it got in the original, and on
        those that it gets without the first MLP that is edited. So no MLP relies on another.
        """
        data, units = {}, []
        for precision in self.precisions:
            versions = [self.original[precision]]
            original_ND = versions[0][layer, "block_output"].float()
            shift_ND = self.donors[precision][layer, "block_output"] - original_ND
            sizes_N = shift_ND.norm(dim=1)
            # A token that serves as an attention sink has huge activations, which say nothing of the name.
            shift_ND *= (sizes_N <= OUTLYING * sizes_N.quantile(0.75))[:, None]
            if below:
                with self.using(below, precision):
                    versions.append(hidden_states(self.model, self.sites[precision], [layer], *PARTS))
                versions.append(self.skipped[precision])
            input_ND, output_ND, block_ND = (torch.cat([states[layer, part] for states in versions]) for part in PARTS)
            wanted_ND = (original_ND + strength * shift_ND).repeat(len(versions), 1) - block_ND
            data[precision] = [Tokens(input_ND, output_ND, wanted_ND), *_held(self.held[precision], layer)]
            units.append(shift_ND.square().sum(1))
        neurons = selective_neurons(self.model, layer, data[self.precisions[0]], fit.neurons)
        unit = max(float(torch.cat(units).median()), 1e-12)
        return fit_mlp(neurons, data, unit, self.stored, self.frozen, fit)


def _held(sets: Iterable[Mapping[tuple[int, Part], Tensor]], layer: int) -> list[Tokens]:
    return [Tokens(states[layer, "mlp_input"], states[layer, "mlp_output"]) for states in sets]
