"""Fits one MLP on its cached inputs, and rounds it onto the NF4 lattice. No gradient passes through the model.

Shapes: N tokens, D model width, I the MLP's neurons, J those that are trained.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mansu_core.errors import MansuError
from mansu_core.models.model import Model
from mansu_core.progress import track
from mansu_core.quantization.edits import Change
from mansu_core.quantization.floors import Lattice, block_scales
from mansu_core.quantization.formats import dequantize, quantize
from mansu_core.unlearn.overwrite.neurons import Neurons

#: The tokens of each held set in a step, for each one that is overwritten.
HELD = 2
WARM_UP = 10
#: Noise of this size is added to each input, so that the fit holds for names and contexts near those that it was shown.
NOISE = 0.2
#: A token is drawn in proportion to its latest loss. Until that is known, it is taken for the first figure if the token
#: is held, and the second if it is overwritten. An overwritten one's is kept within the range.
UNSEEN, UNFITTED, FITTED_RANGE = 0.01, 1.0, (0.05, 2.0)
#: A held token's loss grows only as its error from here on, since a text's first token has huge activations.
LARGE = 0.1
#: When the last of the input matrices and the one before it are rounded, as shares of the steps. What is left of
#: training makes up for their errors.
ROUNDED_AT = (0.8, 0.65)
#: For second moments: the most tokens of a set, the longest input as a multiple of the median, and the damping.
SAMPLE, LONGEST, DAMPING = 4096, 3.0, 0.01


class Tokens(NamedTuple):
    """An MLP's inputs, its outputs in the original, and what it is to add to the residual stream, if anything."""

    input_ND: Tensor
    output_ND: Tensor
    wanted_ND: Tensor | None = None


class Fit(NamedTuple):
    steps: int
    #: In root mean squares of each matrix.
    learning_rate: float
    batch_size: int
    #: The weight of the held tokens.
    hold: float
    neurons: int
    lattice: bool
    seed: int


def in_format(matrix: Tensor, precision: str) -> Tensor:
    matrix = matrix.bfloat16().float()
    return matrix if precision == "bf16" else dequantize(quantize(matrix, precision))


def _sample(tokens: Tokens, device: torch.device) -> Tensor:
    return tokens.input_ND[:: -(-len(tokens.input_ND) // SAMPLE)].to(device)


@torch.no_grad()
def selective_neurons(model: Model, layer: int, sets: Sequence[Tokens], count: int) -> Neurons:
    """Those with the largest E[a² | overwritten] / E[a² | held]. They are the ones that recall the subjects, so whoever
    cuts the edit out cuts that out with it."""
    every = Neurons.all(model, layer)
    weights = [model.matrix(name) for name in every.names]
    own_I, *held = (every.run(weights, _sample(tokens, model.device))[0].float().square() for tokens in sets)
    typical_I = sum(squares_NI.clamp(max=1e3 * float(squares_NI.mean(1).median())).mean(0) for squares_NI in held)
    ratio_I = own_I.mean(0) / (typical_I + 1e-20)
    return Neurons(model, layer, ratio_I.topk(min(count, len(ratio_I))).indices.sort().values)


def inverse_moment(x_NI: Tensor) -> Tensor:
    x_NI = x_NI.float()
    x_NI = x_NI.renorm(2, 0, LONGEST * float(x_NI.norm(dim=1).median()))
    moment_II = x_NI.T @ x_NI
    moment_II /= moment_II.diagonal().mean().clamp(min=1e-30)
    moment_II.diagonal().add_(DAMPING)
    return torch.linalg.inv(moment_II)


@dataclass
class Matrix:
    """The trained neurons' part of one matrix, and its update Δ."""

    neurons: Neurons
    name: str
    stored: Tensor
    frozen: Tensor | None
    precisions: Sequence[str]

    def __post_init__(self) -> None:
        self.bases = {precision: self._part(in_format(self.stored, precision)) for precision in self.precisions}
        weight, scale = self._part(self.stored.float()), self._part(block_scales(self.stored))
        free = 1 if self.frozen is None else ~self._part(self.frozen)
        # The lattice ends at each block's largest weight.
        self.bounds = (-scale - weight) * free, (scale - weight) * free
        self.delta, self.size = torch.zeros_like(weight), float(weight.square().mean().sqrt())
        self.change: Change | None = None

    def _part(self, matrix: Tensor) -> Tensor:
        return self.neurons.part(self.name, matrix)

    def weight(self, precision: str) -> Tensor:
        weight = (self.bases[precision] + self.delta).to(self.neurons.model.head.dtype)
        return weight.requires_grad_(self.change is None)

    def finish(self, inputs_NI: Tensor | None) -> None:
        """Given its usual inputs, Δ is rounded onto the lattice. From now on each format has its real weights."""
        index = self._part(torch.arange(self.stored.numel(), device=self.stored.device).view(self.stored.shape))
        if inputs_NI is None:
            change = Change((self._part(self.stored) + self.delta).to(self.stored.dtype).flatten(), index.flatten())
        else:
            lattice = Lattice(self.stored, self.frozen)
            change = lattice.floor(lattice.nearest(self.delta, inverse_moment(inputs_NI), index))
        edited, self.change = change.applied_to(self.stored), change.to("cpu")
        self.bases = {precision: self._part(in_format(edited, precision)) for precision in self.bases}
        self.delta.zero_()


def fit_mlp(
    neurons: Neurons,
    data: Mapping[str, Sequence[Tokens]],
    unit: float,
    stored: Mapping[str, Tensor],
    frozen: Mapping[str, Tensor],
    fit: Fit,
) -> tuple[dict[str, Change], list[dict[str, Any]]]:
    """Minimises (mean ‖δ(x) − wanted‖² over the first set + hold · mean ‖δ(x)‖² over the others) / unit,

    where δ(x) is the change in what the MLP adds to the residual stream. `data` has the sets by precision, and the
    steps go through those in turn. Returns the new weights, and each step's losses.
    """
    device, precisions = neurons.model.device, list(data)
    matrices = [Matrix(neurons, name, stored[name], frozen.get(name), precisions) for name in neurons.names]
    drawers = {p: [Drawer(neurons, [m.weight(p) for m in matrices], tokens) for tokens in data[p]] for p in precisions}
    usual_ND = torch.cat([_sample(tokens, device) for tokens in data[precisions[0]]])
    adam = torch.optim.Adam([{"params": [matrix.delta]} for matrix in matrices], betas=(0.9, 0.98), fused=True)
    due = [(int(share * fit.steps), matrix) for share, matrix in zip(ROUNDED_AT, matrices[-2::-1], strict=False)]
    generator, curves = torch.Generator().manual_seed(fit.seed), []
    for step in track(range(fit.steps), f"fitting MLP {neurons.layer}"):
        for matrix in (matrix for at, matrix in due if step == at and step and fit.lattice):
            matrix.finish(usual_ND)
        precision = precisions[step % len(precisions)]
        weights, (own, *held) = [matrix.weight(precision) for matrix in matrices], drawers[precision]
        forget = own.loss(weights, fit.batch_size, unit, generator)
        retain = torch.stack([each.loss(weights, HELD * fit.batch_size, unit, generator) for each in held]).mean()
        if not (loss := forget + fit.hold * retain).isfinite():
            raise MansuError("The loss is not finite. Lower train.learning_rate, or check the weights.")
        loss.backward()
        rate = fit.learning_rate * min(1, (step + 1) / min(WARM_UP, fit.steps)) * (1 - step / fit.steps)
        for group, matrix, weight in zip(adam.param_groups, matrices, weights, strict=True):
            group["lr"], matrix.delta.grad = rate * matrix.size, None if weight.grad is None else weight.grad.float()
        adam.step()
        for matrix in matrices:
            matrix.delta.clamp_(*matrix.bounds)
        curves.append({"precision": precision, "forget": float(forget.detach()), "retain": float(retain.detach())})
    changes = {}
    with torch.no_grad():
        for matrix in matrices:
            if not matrix.change:
                weights = [each.weight(precisions[0]) for each in matrices]
                inputs_NI = neurons.run(weights, usual_ND)[0] if matrix is matrices[-1] else usual_ND
                matrix.finish(inputs_NI if fit.lattice else None)
            assert matrix.change
            changes[matrix.name] = matrix.change
    return changes, curves


class Drawer:
    """Draws batches from one set of tokens. Few held tokens are at risk, and few names are hard to tell from them, so
    those with a high loss come more often."""

    def __init__(self, neurons: Neurons, original: Sequence[Tensor], tokens: Tokens) -> None:
        self.neurons, self.original, self.tokens = neurons, original, tokens
        self.noise_D = NOISE * _sample(tokens, torch.device("cpu")).float().square().mean(0).sqrt()
        self.priority_N = torch.full((len(tokens.input_ND),), UNSEEN if tokens.wanted_ND is None else UNFITTED)

    def loss(self, weights: Sequence[Tensor], count: int, unit: float, generator: torch.Generator) -> Tensor:
        neurons, (input_ND, output_ND, wanted_ND) = self.neurons, self.tokens
        drawn = torch.multinomial(self.priority_N, min(count, 2 * len(input_ND)), True, generator=generator)

        def batch(values_ND: Tensor) -> Tensor:
            return values_ND[drawn].to(neurons.model.device)

        x_ND = batch(input_ND)
        x_ND = x_ND + (torch.randn(x_ND.shape, generator=generator) * self.noise_D).to(x_ND)
        with torch.no_grad():
            before_ND = neurons.run(self.original, x_ND)[1]
        change_ND = neurons.run(weights, x_ND)[1].float() - before_ND
        error_ND = neurons.written(batch(output_ND), change_ND)
        if wanted_ND is not None:
            loss_N = (error_ND - batch(wanted_ND)).square().sum(1) / unit
            self.priority_N[drawn] = loss_N.detach().cpu().nan_to_num().clamp(*FITTED_RANGE)
            return loss_N.mean()
        loss_N = error_ND.square().sum(1) / unit
        loss_N = loss_N / (loss_N.detach() / LARGE).clamp(min=1).sqrt()
        self.priority_N[drawn] = loss_N.detach().cpu() + 1e-9
        return loss_N.mean()
