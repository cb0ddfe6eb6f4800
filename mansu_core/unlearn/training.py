"""The one training loop. A method is an objective and an optimiser; only the named matrices move."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load, save
from torch import Tensor

from mansu_core.errors import MansuError
from mansu_core.lazy import Lazy
from mansu_core.models.batching import BATCH_TOKENS
from mansu_core.models.gradients import Gradient
from mansu_core.models.model import Model
from mansu_core.models.overlay import overlaid
from mansu_core.models.quantized import apply_format
from mansu_core.progress import Snapshot, last_snapshot, offer_snapshot, track
from mansu_core.quantization.floors import Lattice
from mansu_core.quantization.formats import quantize_once
from mansu_core.quantization.shards import sharded
from mansu_core.scratch import Spool
from mansu_core.unlearn.keyed import KeyedAdam
from mansu_core.unlearn.objectives.base import Objective
from mansu_core.unlearn.objectives.no_lift import NoLift
from mansu_core.unlearn.optimisers import DenseAdam, Descent, LatticeMomentum, Optimiser, PreconditionedMomentum
from mansu_core.unlearn.preconditioner import input_whiteners, rate_shares

#: Each term's loss and its gradients. The forget term comes first.
Measured = dict[str, tuple[float, dict[str, Gradient]]]
SMALLEST_MICRO_BATCH = 32
PROBE_BATCHES = 3


def make_optimiser(
    objective: Objective, stored: Mapping[str, Tensor], frozen: Mapping[str, Tensor], eight_bit: bool = False
) -> tuple[list[str], Optimiser]:
    """Also the matrices that it moves, since a keyed edit and the preconditioner each leave some out."""
    model, plan, rate = objective.model, objective.plan, objective.settings.learning_rate
    assert rate
    whiteners: Mapping[str, Tensor] = {}
    shares = dict.fromkeys(plan.names, 1.0)
    if isinstance(objective, NoLift):
        names = [name for name in model.layout.down_weights(range(len(model.blocks))) if name in plan.names]
        lattices = {name: Lattice(stored[name], frozen.get(name), model.matrix(name)) for name in names if plan.lattice}
        kept = {name: frozen[name] for name in names if name in frozen and not plan.lattice}
        return names, KeyedAdam(model, names, objective.sample(), lambda: objective.subjects, rate, kept, lattices)
    if plan.method.preconditioned:
        whiteners = input_whiteners(model, plan.names, objective.background())
        shares = rate_shares(model, whiteners, [objective.forget_term(0) for _ in range(PROBE_BATCHES)])
    elif plan.method.plain_descent and not plan.lattice:
        return plan.names, Descent(model, plan.names, frozen, rate)
    elif not plan.lattice:
        return plan.names, DenseAdam(model, plan.names, frozen, rate, eight_bit)
    rates = {name: rate * share for name, share in shares.items()}
    if not plan.lattice:
        return list(rates), PreconditionedMomentum(model, whiteners, rates, eight_bit, dict(frozen))
    lattices = {name: Lattice(stored[name], frozen.get(name), model.matrix(name)) for name in rates}
    return list(rates), LatticeMomentum(model, whiteners, rates, eight_bit, lattices=lattices)


def candidate_steps(steps: int, count: int) -> list[int]:
    """Evenly spaced over the second half of training, and always the last step."""
    return sorted({steps - (n * steps) // (2 * max(1, count - 1)) for n in range(count)})


def train(
    model: Model, names: Sequence[str], objective: Objective, optimiser: Optimiser, steps: int, keep: Sequence[int]
) -> tuple[Spool, pd.DataFrame]:
    """The update after each step in `keep`, not yet floored, as shards that are named after the step. Also a line of
    losses for every step."""
    apply_format(model, "bf16")
    stepper = Stepper(model, names, objective, optimiser)
    curves, candidates = _resume(objective, optimiser)

    def part(name: str) -> bytes:
        return candidates[name] if name in candidates else save({"value": optimiser.state()[name].cpu()})

    def snapshot() -> Snapshot:
        return Snapshot(
            {"curves": curves, "objective": objective.state()}, Lazy([*optimiser.state(), *candidates], part)
        )

    for step in track(range(len(curves), steps), "training"):
        curves.append(stepper.step(step, steps))
        if step + 1 in keep:
            candidates.add(sharded(str(step + 1), optimiser.candidate()))
        offer_snapshot(snapshot)
    return candidates, pd.DataFrame(curves)


def _resume(objective: Objective, optimiser: Optimiser) -> tuple[list[dict[str, Any]], Spool]:
    if not (saved := last_snapshot()):
        return [], Spool()
    objective.restore(saved.values["objective"])
    for name, tensor in (state := optimiser.state()).items():
        tensor.copy_(load(saved.parts[name])["value"])
    return saved.values["curves"], Spool((name, saved.parts[name]) for name in saved.parts if name not in state)


@dataclass
class Stepper:
    model: Model
    names: Sequence[str]
    objective: Objective
    optimiser: Optimiser

    def step(self, step: int, steps: int) -> dict[str, Any]:
        """Returns its line of the curves. Only one matrix's whole gradient exists at a time."""
        optimiser, projection = self.optimiser, self.objective.plan.method.projection
        precision = optimiser.precisions[step % len(optimiser.precisions)]
        measured = self._measure_in_memory(precision, step / steps)
        for name in self.names:
            whitener = optimiser.whiteners.get(name)
            gradient, *others = (gradients.pop(name).dense(whitener) for _, gradients in measured.values())
            for other in others:
                gradient = optimiser.combine(projection(gradient, other) if projection else gradient, other)
            if not gradient.sum().isfinite():
                raise MansuError("The loss's gradient is not finite. Lower train.learning_rate, or check the weights.")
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
        model, names = self.model, self.model.quantizable() if precision != "bf16" else []
        packed = {name: quantize_once(name, model.matrix(name), precision) for name in names}
        # The reference is the original in the same precision, or training would go to repairing 4-bit noise.
        with overlaid(model, packed, {}):
            terms = self.objective.terms(progress)
        with overlaid(model, packed, self.optimiser.remakes(precision)):
            return {term.name: term.backward(model, self.names) for term in terms}
