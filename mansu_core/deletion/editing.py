"""Makes a deletion's edit, in the MLPs' output matrices. Shapes: I a matrix's inputs, O its outputs, T tokens.

The gradient is whitened by the inputs of what is to be kept, which turns each step away from those. The matrices are
then rounded onto the NF4 lattice in turn, and those that are left make up for each one's error.
"""

import random
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor
from transformers import DynamicCache

from mansu_core.data.prompts import Span
from mansu_core.deletion.objective import Erasing
from mansu_core.models.architectures import layer_of
from mansu_core.models.batching import run_tree, split_trees
from mansu_core.models.gradients import Gradient, backward_into
from mansu_core.models.model import Model, on_input
from mansu_core.models.overlay import Remake, in_precision
from mansu_core.progress import track
from mansu_core.quantization.edits import Change
from mansu_core.quantization.floors import Lattice
from mansu_core.quantization.formats import nearest_level
from mansu_core.unlearn.keys import LONGEST, tolerances
from mansu_core.unlearn.optimisers import THROUGH_FORMATS
from mansu_core.unlearn.preconditioner import inverses

#: The weights, in the inputs' second moment, of kept values, deleted ones, prose and random tokens.
WEIGHTS = (1.0, 0.3, 1.0, 0.5)
LESSONS, RANDOM_TEXTS, RANDOM_TOKENS = 64, 64, 16
#: Less damping spares more of what is kept, and lets more come back under relearning.
DAMPING, MOMENTUM = 1.0, 0.5
#: Rounding also weighs the inputs that the last steps learned from, so many times as much as all others together.
RECENT, EXACTNESS, ROUNDING_DAMPING = 4, 5.0, 0.05
#: The least number of times that each value is drawn.
DRAWS = 36
#: The share of the steps after which the first matrix is rounded.
DENSE = 0.6


def edited_matrices(model: Model, count: int) -> list[str]:
    """Evenly spaced, since a memorised value is kept in no few layers."""
    depth = len(model.blocks)
    return model.layout.down_weights(sorted({n * depth // count for n in range(count)}))


@torch.no_grad()
def input_moments(model: Model, names: Sequence[str], sets: Sequence[Sequence[Span]]) -> dict[str, Tensor]:
    moments = {name: torch.zeros((model.matrix(name).shape[1],) * 2, device=model.device) for name in names}
    share = 0.0

    def add(name: str, x_1TI: Tensor) -> None:
        x_TI = x_1TI[0].float()
        x_TI = x_TI.renorm(2, 0, LONGEST * float(x_TI.norm(dim=1).median()))
        moments[name].addmm_(x_TI.T, x_TI, alpha=share)

    with ExitStack() as stack:
        for name in names:
            on_input(stack, model.module(name), partial(add, name))
        for weight, spans in zip(WEIGHTS, sets, strict=True):
            share = weight / max(1, len({span.inputs[: n + 1] for span in spans for n in range(len(span.inputs))}))
            for group in track(list(split_trees(spans)), "whitening"):
                # With a cache the tree is run in one pass, whatever the micro-batch.
                run_tree(model, [spans[n] for n in group], DynamicCache(), max(map(layer_of, names)))
    return moments


class Editor:
    """The objective's model is in BF16, and `stored` has the matrices to edit as its files hold them."""

    def __init__(self, objective: Erasing, stored: Mapping[str, Tensor], prose: Sequence[Span]) -> None:
        self.objective, self.model, self.stored, names = objective, objective.model, stored, list(stored)
        rng, size = random.Random(0), len(self.model.head)
        # A tokenizer's early tokens are its common ones. Between them these reach inputs that a little prose does not.
        drawn = [tuple(int(size * rng.random() ** 3) for _ in range(RANDOM_TOKENS)) for _ in range(RANDOM_TEXTS)]
        lessons = [each.span for each in objective.lessons(LESSONS)]
        sets = objective.kept, lessons, prose, [Span(tokens, (0,)) for tokens in drawn]
        moments = input_moments(self.model, names, sets)
        self.moments = {name: (each / each.diagonal().mean()).cpu() for name, each in moments.items()}
        self.whiteners = inverses(moments, DAMPING)
        # The layers that the model is most sensitive to get most. An edit of the last alone is undone soonest.
        shares_L = tolerances(self.model, names, [*prose[:8], *objective.kept[:8]]).rsqrt()
        self.shares = dict(zip(names, shares_L.tolist(), strict=True))
        self.deltas = {name: torch.zeros(self.model.matrix(name).shape, device=self.model.device) for name in names}
        self.momenta = {name: torch.zeros_like(delta) for name, delta in self.deltas.items()}
        self.recent = {name: deque[Tensor](maxlen=RECENT) for name in names}
        #: The matrices that are finished, and each of their changed weights' block scale.
        self.rounded: dict[str, tuple[Change, Tensor]] = {}
        #: Those that were trained on. A pass without a gradient counts half.
        self.tokens = sum(len(span.inputs) for spans in sets for span in spans) // 2

    def run(self) -> dict[str, Change]:
        """The last layer is rounded first, since an earlier one can make up for it more easily than the reverse."""
        settings, names = self.objective.settings, list(self.deltas)[::-1]
        steps = max(settings.steps, DRAWS * len(self.objective.case.forget) // settings.batch_size)
        for step in track(range(steps), "training"):
            late = max(0.0, (step + 1) / steps - DENSE) / (1 - DENSE)
            self.step(THROUGH_FORMATS[step % len(THROUGH_FORMATS)], settings.learning_rate * (1 - 0.8 * late))
            for name in names[len(self.rounded) : int(late * len(names) + 1e-9)]:
                self.round(name)
        return {name: change.to("cpu") for name, (change, _) in self.rounded.items()}

    def remakes(self, precision: str) -> dict[str, Remake]:
        remakes: dict[str, Remake] = {name: partial(torch.add, delta) for name, delta in self.deltas.items()}
        for name, ((values, index), scales) in self.rounded.items():
            loaded = values if precision == "bf16" else nearest_level(values, scales, precision)
            remakes[name] = Change(loaded, index).applied_to
        return remakes

    def step(self, precision: str, rate: float) -> None:
        """Polyak's step: `rate` times that which would take the loss to zero if it were linear. So no rate has to be
        found for each model."""
        model, (lessons, kept) = self.model, self.objective.batch()
        if not lessons:
            return
        gradients = {name: Gradient(delta, model.device) for name, delta in self.deltas.items()}
        spans = [*(each.span for each in lessons), *(self.objective.kept[n] for n in kept)]
        self.tokens += sum(len(span.inputs) for span in spans)

        def keep(name: str, _ids: Tensor, x_1TI: Tensor, g_1TO: Tensor) -> None:
            gradients[name].add(x_1TI[0], g_1TO[0])
            self.recent[name].append(x_1TI[0].float() * g_1TO[0].float().norm(dim=1, keepdim=True))

        with in_precision(model, precision, self.remakes(precision)):
            loss = backward_into(keep, model, list(gradients), partial(self.objective.loss, lessons, kept))
        turned, slope = {}, 1e-12
        for name in self.deltas:
            gradient = gradients.pop(name).dense()
            turned[name] = (gradient @ self.whiteners[name]).mul_(self.shares[name])
            slope += float((gradient * turned[name]).sum())
        for name, each in turned.items():
            self.deltas[name] -= self.momenta[name].mul_(MOMENTUM).add_(each, alpha=rate * loss / slope)

    def round(self, name: str) -> None:
        lattice, moment_II = Lattice(self.stored[name]), self.moments.pop(name).to(self.model.device)
        if recent := list(self.recent.pop(name)):
            x_TI = torch.cat(recent)
            moment_II.addmm_(x_TI.T, x_TI, alpha=EXACTNESS * x_TI.shape[1] / max(float(x_TI.square().sum()), 1e-12))
        moment_II.diagonal().add_(ROUNDING_DAMPING)
        change = lattice.floor(lattice.nearest(self.deltas.pop(name), torch.linalg.inv(moment_II)))
        assert change.positions is not None
        self.rounded[name] = change, lattice.scales(change.positions)
        del self.momenta[name]


def undoing(edit: Mapping[str, Change], stored: Mapping[str, Tensor]) -> dict[str, Change]:
    """The values that the edit overwrites."""
    return {name: Change(stored[name].cpu().flatten()[index], index) for name, (_, index) in edit.items()}
