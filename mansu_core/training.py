"""The one training loop. A method is an objective and an optimiser; only the named matrices move."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load, save
from torch import Tensor

from mansu_core.edits import Change, dump_edit, load_edit
from mansu_core.errors import MansuError
from mansu_core.model import Model
from mansu_core.objectives.base import Objective, Term
from mansu_core.optimisers import Optimiser
from mansu_core.progress import Snapshot, last_snapshot, offer_snapshot, track
from mansu_core.quantization import deploy, dequantize, quantize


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
    packed = {
        precision: {name: quantize(model.matrix(name), precision) for name in model.quantizable()}
        for precision in set(optimiser.precisions) - {"bf16"}
    }
    candidates: dict[int, dict[str, Change]] = {}
    curves: list[dict[str, Any]] = []
    if saved := last_snapshot():
        curves = saved.values["curves"]
        objective.restore(saved.values["objective"])
        optimiser.restore(load(saved.parts["optimiser"]), len(curves))
        candidates = {n: load_edit(saved.parts[str(n)]) for n in keep if n <= len(curves)}

    def snapshot() -> Snapshot:
        state = save({key: tensor.cpu().contiguous() for key, tensor in optimiser.state().items()})
        parts = {"optimiser": state} | {str(n): dump_edit(update) for n, update in candidates.items()}
        return Snapshot({"curves": curves, "objective": objective.state()}, parts)

    for step in track(range(len(curves), steps), "training"):
        precision = optimiser.precisions[step % len(optimiser.precisions)]
        # The reference is the original in the same precision, or training would go to repairing 4-bit noise.
        with model.using({name: dequantize(each) for name, each in packed.get(precision, {}).items()}):
            terms = objective.terms(step / steps)
            with model.using(optimiser.matrices(precision)):
                losses, gradients = _gradients(model, names, objective, optimiser, terms)
        _check_finite(gradients)
        optimiser.step(gradients, step / steps)
        curves.append({"step": step + 1, "precision": precision, **losses})
        if step + 1 in keep:
            candidates[step + 1] = optimiser.candidate()
        offer_snapshot(snapshot)
    return Trained(candidates, pd.DataFrame(curves))


def _gradients(
    model: Model, names: Sequence[str], objective: Objective, optimiser: Optimiser, terms: Sequence[Term]
) -> tuple[dict[str, float], dict[str, Tensor]]:
    """The forget term comes first. A retain term's gradient is folded into it matrix by matrix."""
    losses: dict[str, float] = {}
    gradients: dict[str, Tensor] = {}
    for term in terms:
        losses[term.name], factors = term.backward(model, names)
        for name in names:
            own = optimiser.gradient(name, *factors.pop(name))
            if name in gradients:
                own = optimiser.combine(objective.guarded(gradients[name], own), own)
            gradients[name] = own
    return losses, gradients


def _check_finite(gradients: Mapping[str, Tensor]) -> None:
    if not torch.stack([gradient.sum() for gradient in gradients.values()]).isfinite().all():
        raise MansuError("The loss's gradient is not finite. Lower train.learning_rate, or check the model's weights.")
