"""How each method holds the update Δ, moves it, and turns it into weights. Matrices are (out, in)."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from mansu_core.lazy import Lazy
from mansu_core.models.model import Model
from mansu_core.models.overlay import Remake
from mansu_core.quantization import bnb
from mansu_core.quantization.edits import Change
from mansu_core.quantization.floors import SMALLEST_BIN_WIDTH, Lattice, block_scales
from mansu_core.quantization.formats import nearest_level

MOMENTUM, SECOND_MOMENT = 0.8, 0.95
#: The retain gradient's largest size beside the forget gradient's. One broken anchor would stall many steps.
RETAIN_CAP = 2.0
EIGHT_BIT_BLOCK = 256
#: The precisions of successive steps, for an edit that has to survive quantization.
THROUGH_FORMATS = ("bf16", "nf4", "bf16", "fp4")


class Moment:
    """A running average, in float32 or in eight bits. Those span too little for `squares`, so their roots are kept."""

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
        values = bnb.functional.dequantize_blockwise(self.values, absmax=self.scale_B, blocksize=EIGHT_BIT_BLOCK)
        yield values.square_() if self.squares else values
        self._keep(values.sqrt_() if self.squares else values)

    def _keep(self, values: Tensor) -> None:
        self.values, state = bnb.functional.quantize_blockwise(values, blocksize=EIGHT_BIT_BLOCK)
        self.scale_B = state.absmax

    def state(self, name: str) -> dict[str, Tensor]:
        return {name: self.values} | ({} if self.scale_B is None else {f"{name}-scale": self.scale_B})


class Optimiser(Protocol):
    #: The precisions that successive steps run in.
    precisions: tuple[str, ...]
    #: What some matrices' gradients are multiplied by.
    whiteners: Mapping[str, Tensor]

    def remakes(self, precision: str) -> dict[str, Remake]:
        """For each matrix, from the original in `precision` to the same with the update applied."""

    def combine(self, forget: Tensor, retain: Tensor) -> Tensor: ...

    def step(self, name: str, gradient: Tensor, number: int, progress: float) -> None:
        """Steps are numbered from 1."""

    def candidate(self) -> Mapping[str, Change]:
        """The update so far, before any floor, on the CPU. A dense one is BF16, which keeps 3 digits of Δ itself.
        Each matrix is made as it is read, which must be before the next step."""

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, so that copying into them restores it."""


class DenseAdam:
    """AdamW on every unfrozen weight. Δ is float32, since BF16 would swallow steps of 1e-6."""

    precisions: tuple[str, ...] = ("bf16",)

    def __init__(
        self, model: Model, names: Sequence[str], frozen: Mapping[str, Tensor], rate: float, eight_bit: bool = False
    ) -> None:
        self.frozen, self.rate = dict(frozen), rate
        self.whiteners: Mapping[str, Tensor] = {}
        self.deltas = {name: torch.zeros(model.matrix(name).shape, device=model.device) for name in names}
        self.moments = {name: (Moment(d, eight_bit), Moment(d, eight_bit, True)) for name, d in self.deltas.items()}

    def remakes(self, precision: str) -> dict[str, Remake]:
        return {name: delta.add for name, delta in self.deltas.items()}

    def combine(self, forget: Tensor, retain: Tensor) -> Tensor:
        return forget.add_(retain)

    def step(self, name: str, gradient: Tensor, number: int, progress: float) -> None:
        if name in self.frozen:
            gradient.masked_fill_(self.frozen[name], 0)
        earlier = torch.tensor(number - 1.0, device=gradient.device)
        with self.moments[name][0].opened() as first, self.moments[name][1].opened() as second:
            adamw(
                [self.deltas[name]], [gradient], [first], [second], [], [earlier],
                fused=True, amsgrad=False, maximize=False,
                lr=self.rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0,
            )  # fmt: skip

    def candidate(self) -> Mapping[str, Change]:
        return Lazy(self.deltas, lambda name: Change(self.deltas[name].to("cpu", torch.bfloat16)))

    def state(self) -> dict[str, Tensor]:
        state = dict(self.deltas)
        for name, (first, second) in self.moments.items():
            state |= first.state(f"{name}-first") | second.state(f"{name}-second")
        return state


class Descent(DenseAdam):
    """Plain gradient descent."""

    def __init__(self, model: Model, names: Sequence[str], frozen: Mapping[str, Tensor], rate: float) -> None:
        super().__init__(model, [], frozen, rate)
        self.deltas = {name: torch.zeros(model.matrix(name).shape, device=model.device) for name in names}

    def step(self, name: str, gradient: Tensor, number: int, progress: float) -> None:
        self.deltas[name].sub_(
            gradient.masked_fill(self.frozen[name], 0) if name in self.frozen else gradient, alpha=self.rate
        )


@dataclass
class PreconditionedMomentum:
    """`mansu`'s optimiser for rows without a subject, before any floor. Δ is in units of each block's scale, and a
    step's root mean square is its matrix's rate in widths of NF4's smallest bin, so a rate carries between models.

    Gradients are whitened, which turns them away from the inputs that everything else shares. Adam's
    per-weight scaling would undo that, so a matrix has one scale.
    """

    model: Model
    whiteners: Mapping[str, Tensor]
    rates: Mapping[str, float]
    eight_bit: bool = False
    frozen: Mapping[str, Tensor] = field(default_factory=dict)
    precisions: tuple[str, ...] = ("bf16",)

    def __post_init__(self) -> None:
        self.updates = {
            name: torch.zeros(self.model.matrix(name).shape, device=self.model.device) for name in self.rates
        }
        self.momenta = {name: Moment(update, self.eight_bit) for name, update in self.updates.items()}
        self.squares = {name: torch.zeros((), device=self.model.device) for name in self.rates}

    def remakes(self, precision: str) -> dict[str, Remake]:
        return {name: partial(self._moved, name) for name in self.updates}

    def _moved(self, name: str, matrix: Tensor) -> Tensor:
        return self._delta(name).add_(matrix)

    def _delta(self, name: str) -> Tensor:
        delta = self.updates[name] * block_scales(self.model.matrix(name))
        return delta.masked_fill_(self.frozen[name], 0) if name in self.frozen else delta

    def combine(self, forget: Tensor, retain: Tensor) -> Tensor:
        return forget.add_(retain.mul_((RETAIN_CAP * forget.norm() / (retain.norm() + 1e-30)).clamp(max=1)))

    def step(self, name: str, gradient: Tensor, number: int, progress: float) -> None:
        scale = SMALLEST_BIN_WIDTH * min(1.0, 2 * (1 - progress)) / (1 - MOMENTUM**number)
        self.squares[name].lerp_(gradient.square().mean(), 1 - SECOND_MOMENT)
        size = (self.squares[name] / (1 - SECOND_MOMENT**number)).sqrt() + 1e-12
        with self.momenta[name].opened() as momentum:
            self.updates[name].addcdiv_(momentum.lerp_(gradient, 1 - MOMENTUM), size, value=-self.rates[name] * scale)

    def candidate(self) -> Mapping[str, Change]:
        return Lazy(self.updates, lambda name: Change(self._delta(name).to("cpu", torch.bfloat16)))

    def state(self) -> dict[str, Tensor]:
        state = dict(self.updates)
        for name, momentum in self.momenta.items():
            state |= momentum.state(f"{name}-momentum") | {f"{name}-square": self.squares[name]}
        return state


@dataclass
class LatticeMomentum(PreconditionedMomentum):
    """The forward pass sees floored weights, and their gradient moves the latent Δ (straight through)."""

    precisions: tuple[str, ...] = THROUGH_FORMATS
    lattices: Mapping[str, Lattice] = field(default_factory=dict)

    def remakes(self, precision: str) -> dict[str, Remake]:
        remakes: dict[str, Remake] = {}
        for name, lattice in self.lattices.items():
            values, index = lattice.floor(lattice.crossing(self.updates[name]))
            assert index is not None
            if precision != "bf16":
                values = nearest_level(values, lattice.scales(index), precision)
            remakes[name] = Change(values.to(self.model.head.dtype), index).applied_to
        return remakes

    def candidate(self) -> Mapping[str, Change]:
        return Lazy(self.lattices, lambda name: self.lattices[name].crossing(self.updates[name]).to("cpu"))
