"""How each method holds the update Δ, moves it, and turns it into weights. Matrices are (out, in)."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from mansu_core.edits import Change
from mansu_core.floors import SMALLEST_GAP, Lattice, block_scales
from mansu_core.model import Model
from mansu_core.quantization import BLOCK, nearest_level

MOMENTUM, SECOND_MOMENT = 0.8, 0.95
#: The retain gradient's largest size beside the forget gradient's. One broken anchor would stall many steps.
RETAIN_CAP = 2.0


class Optimiser(Protocol):
    #: The precisions that successive steps run in.
    precisions: tuple[str, ...]

    def matrices(self, precision: str) -> dict[str, Tensor]:
        """The circuit with the update applied, given a model that now holds the original in `precision`."""

    def gradient(self, name: str, x_TI: Tensor, g_TO: Tensor) -> Tensor: ...

    def combine(self, forget: Tensor, retain: Tensor) -> Tensor: ...

    def step(self, gradients: Mapping[str, Tensor], progress: float) -> None: ...

    def candidate(self) -> dict[str, Change]:
        """The update so far, before any floor, on the CPU. A dense one is BF16, which keeps 3 digits of Δ itself."""

    def state(self) -> dict[str, Tensor]: ...

    def restore(self, state: Mapping[str, Tensor], steps: int) -> None: ...


def adam_state(adam: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Its parameters and its moments."""
    state = {f"{n}/value": parameter.data for n, parameter in enumerate(adam.param_groups[0]["params"])}
    return state | {
        f"{n}/{name}": value for n, own in adam.state_dict()["state"].items() for name, value in own.items()
    }


def restore_adam(adam: torch.optim.Optimizer, state: Mapping[str, Tensor]) -> None:
    moments: dict[int, dict[str, Tensor]] = {}
    for key, tensor in state.items():
        number, name = key.split("/")
        if name == "value":
            adam.param_groups[0]["params"][int(number)].data.copy_(tensor)
        else:
            moments.setdefault(int(number), {})[name] = tensor
    adam.load_state_dict({**adam.state_dict(), "state": moments})


class DenseAdam:
    """AdamW on every unfrozen weight. Δ is float32, since BF16 would swallow steps of 1e-6."""

    precisions: tuple[str, ...] = ("bf16",)

    def __init__(self, model: Model, names: Sequence[str], frozen: Mapping[str, Tensor], learning_rate: float) -> None:
        self.model, self.frozen = model, frozen
        self.deltas = {name: torch.zeros(model.matrix(name).shape, device=model.device) for name in names}
        self.adam = torch.optim.AdamW(self.deltas.values(), lr=learning_rate, weight_decay=0.0, fused=True)

    def matrices(self, precision: str) -> dict[str, Tensor]:
        return {
            name: (self.model.matrix(name) + delta).to(self.model.head.dtype) for name, delta in self.deltas.items()
        }

    def gradient(self, name: str, x_TI: Tensor, g_TO: Tensor) -> Tensor:
        return g_TO.T @ x_TI

    def combine(self, forget: Tensor, retain: Tensor) -> Tensor:
        return forget.add_(retain)

    def step(self, gradients: Mapping[str, Tensor], progress: float) -> None:
        for name, delta in self.deltas.items():
            delta.grad = gradients[name].masked_fill_(self.frozen[name], 0) if name in self.frozen else gradients[name]
        self.adam.step()
        self.adam.zero_grad()

    def candidate(self) -> dict[str, Change]:
        return {name: Change(delta.to("cpu", torch.bfloat16)) for name, delta in self.deltas.items()}

    def state(self) -> dict[str, Tensor]:
        return adam_state(self.adam)

    def restore(self, state: Mapping[str, Tensor], steps: int) -> None:
        restore_adam(self.adam, state)


class ScaledDescent:
    """Ours, before any floor. Δ is in units of each block's scale, and a step's root mean square is its matrix's
    rate in smallest NF4 gaps, so a rate carries between models.

    Gradients are whitened, which turns them away from the inputs that everything else shares. Adam's
    per-weight scaling would undo that, so a matrix has one scale.
    """

    precisions: tuple[str, ...] = ("bf16",)

    def __init__(
        self, model: Model, frozen: Mapping[str, Tensor], whiteners: Mapping[str, Tensor], rates: Mapping[str, float]
    ) -> None:
        self.model, self.frozen, self.whiteners, self.rates = model, frozen, whiteners, rates
        self.updates = {name: torch.zeros(model.matrix(name).shape, device=model.device) for name in rates}
        self.momenta = {name: torch.zeros_like(update) for name, update in self.updates.items()}
        self.squares = {name: torch.zeros((), device=model.device) for name in rates}
        self.steps = 0

    def matrices(self, precision: str) -> dict[str, Tensor]:
        return {name: self.model.matrix(name) + self._delta(name) for name in self.updates}

    def _delta(self, name: str) -> Tensor:
        delta = self.updates[name] * block_scales(self.model.matrix(name))
        return delta.masked_fill_(self.frozen[name], 0) if name in self.frozen else delta

    def gradient(self, name: str, x_TI: Tensor, g_TO: Tensor) -> Tensor:
        return g_TO.T @ (x_TI @ self.whiteners[name] if name in self.whiteners else x_TI)

    def combine(self, forget: Tensor, retain: Tensor) -> Tensor:
        return forget.add_(retain * (RETAIN_CAP * forget.norm() / (retain.norm() + 1e-30)).clamp(max=1))

    def step(self, gradients: Mapping[str, Tensor], progress: float) -> None:
        self.steps += 1
        scale = SMALLEST_GAP * min(1.0, 2 * (1 - progress)) / (1 - MOMENTUM**self.steps)
        for name, gradient in gradients.items():
            self.momenta[name].lerp_(gradient, 1 - MOMENTUM)
            self.squares[name].lerp_(gradient.square().mean(), 1 - SECOND_MOMENT)
            size = (self.squares[name] / (1 - SECOND_MOMENT**self.steps)).sqrt() + 1e-12
            self.updates[name].addcdiv_(self.momenta[name], size, value=-self.rates[name] * scale)

    def candidate(self) -> dict[str, Change]:
        return {name: Change(self._delta(name).to("cpu", torch.bfloat16)) for name in self.updates}

    def state(self) -> dict[str, Tensor]:
        parts = {"update": self.updates, "momentum": self.momenta, "square": self.squares}
        return {f"{name}/{part}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def restore(self, state: Mapping[str, Tensor], steps: int) -> None:
        self.steps = steps
        for key, tensor in self.state().items():
            tensor.copy_(state[key])


class LatticeDescent(ScaledDescent):
    """The forward pass sees floored weights, and their gradient moves the latent Δ (straight through)."""

    precisions: tuple[str, ...] = ("bf16", "nf4", "bf16", "fp4")

    def __init__(
        self, model: Model, lattices: Mapping[str, Lattice], whiteners: Mapping[str, Tensor], rates: Mapping[str, float]
    ) -> None:
        super().__init__(model, {}, whiteners, rates)
        self.lattices = lattices

    def matrices(self, precision: str) -> dict[str, Tensor]:
        matrices = {}
        for name, lattice in self.lattices.items():
            values, index = lattice.floor(lattice.crossing(self.updates[name]))
            assert index is not None
            if precision != "bf16":
                values = nearest_level(values, lattice.scale_B[index // BLOCK], precision)
            matrices[name] = Change(values, index).applied_to(self.model.matrix(name))
        return matrices

    def candidate(self) -> dict[str, Change]:
        return {name: lattice.crossing(self.updates[name]).to("cpu") for name, lattice in self.lattices.items()}
