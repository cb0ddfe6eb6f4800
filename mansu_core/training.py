"""The one training loop. A method is an objective and an optimiser; only the named matrices move."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load, save

from mansu_core.deployment import deploy
from mansu_core.edits import Change, dump_edit, load_edit
from mansu_core.errors import MansuError
from mansu_core.gradients import Gradient
from mansu_core.lazy import Lazy
from mansu_core.model import Model
from mansu_core.objectives.base import Objective
from mansu_core.optimisers import Optimiser
from mansu_core.overlay import overlaid
from mansu_core.padding import BATCH_TOKENS
from mansu_core.progress import Snapshot, last_snapshot, offer_snapshot, track
from mansu_core.quantization import FourBit, quantize_once

#: Each term's loss and its gradients. The forget term comes first.
Measured = dict[str, tuple[float, dict[str, Gradient]]]
SMALLEST_MICRO_BATCH = 32


@dataclass(frozen=True)
class Trained:
    #: The update, not yet floored, after each of the steps that were kept.
    candidates: dict[int, dict[str, Change]]
    curves: pd.DataFrame


def candidate_steps(steps: int, count: int) -> list[int]:
    """Evenly spaced over the second half of training, and always the last step."""
    return sorted({steps - (n * steps) // (2 * max(1, count - 1)) for n in range(count)})


def train(
    model: Model, names: Sequence[str], objective: Objective, optimiser: Optimiser, steps: int, keep: Sequence[int]
) -> Trained:
    deploy(model, "bf16")
    stepper = Stepper(model, names, objective, optimiser)
    curves, candidates = _resume(objective, optimiser, keep)

    def part(name: str) -> bytes:
        return dump_edit(candidates[int(name)]) if name.isdigit() else save({"value": optimiser.state()[name].cpu()})

    def snapshot() -> Snapshot:
        parts = Lazy([*optimiser.state(), *map(str, candidates)], part)
        return Snapshot({"curves": curves, "objective": objective.state()}, parts)

    for step in track(range(len(curves), steps), "training"):
        curves.append(stepper.step(step, steps))
        if step + 1 in keep:
            candidates[step + 1] = optimiser.candidate()
        offer_snapshot(snapshot)
    return Trained(candidates, pd.DataFrame(curves))


def _resume(
    objective: Objective, optimiser: Optimiser, keep: Sequence[int]
) -> tuple[list[dict[str, Any]], dict[int, dict[str, Change]]]:
    if not (saved := last_snapshot()):
        return [], {}
    objective.restore(saved.values["objective"])
    for name, tensor in optimiser.state().items():
        tensor.copy_(load(saved.parts[name])["value"])
    return saved.values["curves"], {n: load_edit(saved.parts[str(n)]) for n in keep if str(n) in saved.parts}


@dataclass
class Stepper:
    model: Model
    names: Sequence[str]
    objective: Objective
    optimiser: Optimiser
    #: The original in each 4-bit form. A GPU keeps none, since it quantizes in a moment and is short of memory.
    forms: dict[str, dict[str, FourBit]] = field(default_factory=dict)

    def step(self, step: int, steps: int) -> dict[str, Any]:
        """Returns its line of the curves. Only one matrix's whole gradient exists at a time."""
        optimiser = self.optimiser
        precision = optimiser.precisions[step % len(optimiser.precisions)]
        measured = self._measure_in_memory(precision, step / steps)
        for name in self.names:
            whitener = optimiser.whiteners.get(name)
            gradient, *others = (gradients.pop(name).dense(whitener) for _, gradients in measured.values())
            for other in others:
                gradient = optimiser.combine(self.objective.guarded(gradient, other), other)
            if not gradient.sum().isfinite():
                raise MansuError(
                    "The loss's gradient is not finite. Lower train.learning_rate, or check the model's weights."
                )
            optimiser.step(name, gradient, step + 1, step / steps)
        return {"step": step + 1, "precision": precision} | {term: loss for term, (loss, _) in measured.items()}

    def _measure_in_memory(self, precision: str, progress: float) -> Measured:
        """A step that runs out of GPU memory is taken again on the same rows, and later steps keep its micro-batch."""
        model, before = self.model, deepcopy(self.objective.state())
        while True:
            try:
                return self._measure(precision, progress)
            except torch.OutOfMemoryError:
                model.micro_batch = model.micro_batch // 2 if model.micro_batch else BATCH_TOKENS
                if model.micro_batch < SMALLEST_MICRO_BATCH:
                    raise
            self.objective.restore(deepcopy(before))

    def _measure(self, precision: str, progress: float) -> Measured:
        model, packed = self.model, self._packed(precision)
        # The reference is the original in the same precision, or training would go to repairing 4-bit noise.
        with overlaid(model, packed, {}):
            terms = self.objective.terms(progress)
        with overlaid(model, packed, self.optimiser.remakes(precision)):
            return {term.name: term.backward(model, self.names) for term in terms}

    def _packed(self, precision: str) -> dict[str, FourBit]:
        if precision == "bf16" or precision in self.forms:
            return self.forms.get(precision, {})
        packed = {name: quantize_once(name, self.model.matrix(name), precision) for name in self.model.quantizable()}
        if self.model.device.type == "cpu":
            self.forms[precision] = packed
        return packed
