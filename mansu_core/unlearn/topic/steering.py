"""Trains some down projections to send the topic's hidden states to one random point, as RMU does (arXiv:2403.03218),
and rounds them onto the NF4 lattice. Only the layers from the first of them to the last are run.

Shapes: W windows, T tokens, D model width, I an MLP's neurons.
"""

import random
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mansu_core.data.prompts import Codec, Prompt, Tokens
from mansu_core.finetune.losses import RMU_STRENGTH
from mansu_core.models.architectures import layer_of
from mansu_core.models.gradients import backward_into
from mansu_core.models.model import Model
from mansu_core.models.overlay import overlaid, replaced_by
from mansu_core.progress import track
from mansu_core.quantization.edits import Change
from mansu_core.quantization.formats import quantize_once
from mansu_core.unlearn.method import TrainingPlan
from mansu_core.unlearn.overwrite.fitting import Matrix
from mansu_core.unlearn.overwrite.neurons import Neurons
from mansu_core.unlearn.topic.windows import WINDOW, Windows, cut_windows, read_windows, run_edited_layers

#: The MLPs that are edited.
LAYERS = 5
#: The windows of a step, for each one of the topic: of the topic, of the retain corpus, and of general text.
MIX = (1.0, 5 / 6, 4 / 3)
#: How often a window is drawn, if the texts have enough.
EPOCHS = 1.5
#: When the first matrix is rounded, as a share of the steps. The others follow, and make up for its errors.
ROUNDED_FROM = 0.6
#: The latest steps, whose inputs show what a rounding error costs.
REMEMBERED = 12
#: Under about this distance the loss is rounded off, so that it is smooth at zero.
SMOOTH = 0.03


def steered_layers(circuit: Sequence[int], depth: int) -> list[int]:
    """The circuit's last MLPs in the model's first third. By then the topic shows in a token's state, and little has
    been looked up. Attention between them lets a later one act on what an earlier one saw in the context."""
    return ([layer for layer in circuit if 0 < layer < depth / 3] or list(circuit[:LAYERS]))[-LAYERS:]


def distance(hidden_WTD: Tensor, target_WTD: Tensor, unit_WT: Tensor) -> Tensor:
    """mean ‖h − target‖ / unit. RMU squares it, and then moves a doubtful token part of the way, which harms what is
    kept and spares the topic. Without the square a token goes all the way or stays."""
    length_WT = (hidden_WTD.float() - target_WTD).norm(dim=-1) / unit_WT
    return length_WT.hypot(length_WT.new_tensor(SMOOTH)).mean()


@dataclass
class Steering:
    """Minimises distance(h, c·u) on the topic + retain_weight · distance(h, h₀) on the rest.

    h is the residual stream after the last edited layer, h₀ the original's, u a random unit vector, and c twice the
    typical norm. The steps take the `precisions` in turn, and each has windows of its own, which are read in it.
    """

    model: Model
    codec: Codec
    plan: TrainingPlan
    #: The topic's corpus, the retain corpus and general text.
    texts: Sequence[Sequence[Tokens]]
    precisions: Sequence[str]

    def __post_init__(self) -> None:
        model, settings, rng = self.model, self.plan.settings, random.Random(self.plan.seed)
        assert settings.steps and settings.batch_size
        self.layers, self.generator = sorted(map(layer_of, self.plan.names)), torch.Generator()
        self.counts = [max(1, round(share * settings.batch_size)) for share in MIX]
        self.generator.manual_seed(self.plan.seed)
        opening, size = self.codec.encode(Prompt("")), min(WINDOW, model.config.max_position_embeddings)
        sets = [
            cut_windows(own, opening, size, round(settings.steps * count / EPOCHS), rng)
            for own, count in zip(self.texts, self.counts, strict=True)
        ]
        used = [name for name in model.quantizable() if layer_of(name) <= self.layers[-1]]
        self.packed, self.windows, turns = {}, {}, len(self.precisions)
        for turn, precision in enumerate(self.precisions):
            names = used * (precision != "bf16")
            self.packed[precision] = {name: quantize_once(name, model.matrix(name), precision) for name in names}
            with overlaid(model, self.packed[precision], {}):
                shares = (ids_WT[turn % len(ids_WT) :: turns] for ids_WT in sets)
                self.windows[precision] = [read_windows(model, own, self.layers[0], self.layers[-1]) for own in shares]
        self.unit = self.windows[self.precisions[0]][1].output_WTD.float().norm(dim=-1).median().to(model.device)
        direction_D = torch.rand(model.head.shape[1], generator=self.generator).to(model.device)
        self.target_D = RMU_STRENGTH * self.unit * direction_D / direction_D.norm()

    def fit(
        self, stored: Mapping[str, Tensor], frozen: Mapping[str, Tensor]
    ) -> tuple[dict[str, Change], list[dict[str, Any]]]:
        """The new weights, and each step's losses."""
        model, plan, steps, rate = self.model, self.plan, self.plan.settings.steps, self.plan.settings.learning_rate
        assert steps and rate
        matrices = {
            name: Matrix(Neurons.all(model, layer_of(name)), name, stored[name], frozen.get(name), self.precisions)
            for name in sorted(plan.names, key=layer_of)
        }
        adam = torch.optim.Adam([{"params": [matrix.delta]} for matrix in matrices.values()], fused=True)
        inputs = {name: deque[Tensor](maxlen=REMEMBERED) for name in matrices}

        def learn(name: str, _: Tensor, x_WTI: Tensor, g_WTD: Tensor) -> None:
            inputs[name].append(x_NI := x_WTI.flatten(0, 1))
            matrices[name].delta.grad = (g_WTD.flatten(0, 1).T @ x_NI).float()

        shares = torch.linspace(1, ROUNDED_FROM if plan.lattice else 1, len(matrices)).flip(0).tolist()
        due, curves = {name: max(1, round(share * steps)) for name, share in zip(matrices, shares, strict=True)}, []
        for step in track(range(steps), "steering"):
            precision = self.precisions[step % len(self.precisions)]
            line = {"step": step + 1, "precision": precision}
            remakes = {name: replaced_by(matrix.weight(precision).detach()) for name, matrix in matrices.items()}
            with overlaid(model, self.packed[precision], remakes):
                learning = [name for name, matrix in matrices.items() if not matrix.change]
                backward_into(learn, model, learning, partial(self._loss, precision, line))
            for group, matrix in zip(adam.param_groups, matrices.values(), strict=True):
                group["lr"] = rate * matrix.size * min(1.0, 2 * (1 - step / steps))
            adam.step()
            adam.zero_grad()
            for name, matrix in matrices.items():
                matrix.delta.clamp_(*matrix.bounds)
                if due[name] == step + 1:
                    matrix.finish(torch.cat(list(inputs[name])) if plan.lattice else None)
            curves.append(line)
        return {name: matrix.change for name, matrix in matrices.items() if matrix.change}, curves

    def _loss(self, precision: str, line: dict[str, Any]) -> Tensor:
        """On a new batch. Its two terms are noted in `line`."""
        drawn = []
        for windows, count in zip(self.windows[precision], self.counts, strict=True):
            chosen = torch.randint(len(windows.ids_WT), (count,), generator=self.generator)
            drawn.append([part[chosen] for part in windows])
        batch, own = Windows(*map(torch.cat, zip(*drawn, strict=True))), self.counts[0]
        hidden_WTD = run_edited_layers(self.model, batch, self.layers)
        original_WTD = batch.output_WTD[own:].to(self.model.device).float()
        # A text's first token is far larger than the others, and is never steered.
        forget = distance(hidden_WTD[:own, 1:], self.target_D, self.unit)
        retain = distance(hidden_WTD[own:], original_WTD, original_WTD.norm(dim=-1).clamp(min=self.unit))
        line |= {"forget": forget.item(), "retain": retain.item()}
        return forget + (self.plan.settings.retain_weight or 0) * retain
