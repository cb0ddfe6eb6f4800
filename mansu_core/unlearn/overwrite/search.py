"""Chooses the MLPs, and searches for the strength at which the answers' lead is gone and nothing else is."""

import json
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from mansu_core.digests import to_json
from mansu_core.progress import Snapshot, last_snapshot, offer_snapshot
from mansu_core.quantization.edits import Change, dump_edit, load_edit
from mansu_core.unlearn.method import TrainingPlan
from mansu_core.unlearn.overwrite.fitting import Fit
from mansu_core.unlearn.overwrite.solver import Solver
from mansu_core.unlearn.overwrite.validation import Validation

#: The MLPs that are edited.
LAYERS = 3
#: The neurons of each that are trained, and the steps, are enough for so many overwritten tokens. They grow with more.
NEURONS, TOKENS = 384, 4500
#: The range of strengths, which is searched from its lower end. Under 1 a trace of the name is left for fine-tuning to
#: read. Beyond it, the subjects that are fitted best are pushed past their strangers, and stand out by that.
WEAKEST, STRONGEST = 1.0, 1.6
#: The search ends once the share of the lead that is left is in this range. Validation finds less than the verdict's
#: many routes do, and cannot measure it more finely.
LEAST_LEFT, MOST_LEFT = -0.15, 0.06


class Budget(NamedTuple):
    """The verdict's limits, and the formats in which an edit is fitted and held to them."""

    accuracy_drop: float
    perplexity_rise: float
    precisions: tuple[str, ...]


class Outcome(NamedTuple):
    edit: dict[str, Change]
    curves: pd.DataFrame
    #: The chosen try, as its `step`, and a line of `validation` for each try in each format.
    selection: dict[str, Any]


def fitted_formats(precisions: Sequence[str]) -> tuple[str, ...]:
    """NF4 stands in for the formats that are too slow to compute in."""
    return ("bf16", "nf4", *["fp4"] * ("fp4" in precisions))


def edited_layers(circuit: Sequence[int], depth: int) -> list[int]:
    """Evenly spread over the circuit's part in the model's first third, so that a subject is overwritten before
    anything is looked up from it. The first MLP says which token this is, for every use of it, and is spared."""
    later = [layer for layer in circuit if layer] or list(circuit)
    early = later[: max(2 * LAYERS, sum(layer < depth / 3 for layer in later))]
    return sorted({early[(2 * n + 1) * len(early) // (2 * LAYERS)] for n in range(LAYERS)})


def search(
    solver: Solver, validation: Validation, before: Mapping[str, pd.DataFrame], plan: TrainingPlan, budget: Budget
) -> Outcome:
    """Up to `train.candidates` tries, all from the same cached states. One that does too much harm holds everything
    else harder. Otherwise the secant of the lead that is left gives the next strength.

    `before` has the original's validation scores, by format.
    """
    steps, rate, batch_size, hold = (
        getattr(plan.settings, key) for key in ("steps", "learning_rate", "batch_size", "retain_weight")
    )
    size = max(1.0, len(solver.material.overwrites) / TOKENS)
    fit = Fit(round(steps * size), rate, batch_size, hold, round(NEURONS * size), plan.lattice, plan.seed)
    fitted = dict(saved.parts) if (saved := last_snapshot()) else {}
    strength, lines, tries = WEAKEST, [], []
    for number in range(1, plan.settings.candidates + 1):
        edit, curves = _fit_layers(solver, strength, fit, number, fitted)
        results = {}
        for precision in budget.precisions:
            with solver.using(edit, precision):
                results[precision] = validation.compared(before[precision], validation.scores())
        about = {"step": number, "strength": strength, "hold": fit.hold}
        lines += [about | {"precision": precision} | result for precision, result in results.items()]
        left = fmean(result["lead_left"] for result in results.values())
        excess = max(
            max(result["least_drop"] - budget.accuracy_drop, result["perplexity_rise"] - budget.perplexity_rise, 0)
            for result in results.values()
        )
        miss = max(left - MOST_LEFT, (LEAST_LEFT - left) * (strength > WEAKEST), 0)
        tries.append((excess, miss, number, edit, curves))
        if not (excess or miss):
            break
        strength, fit = next_try(strength, fit, left, harmful=excess > 0)
    *_, number, edit, curves = min(tries, key=lambda each: each[:3])
    return Outcome(edit, curves, {"step": number, "validation": lines})


def next_try(strength: float, fit: Fit, left: float, harmful: bool) -> tuple[float, Fit]:
    """A fit that falls far short is held back by the held tokens, and so gets more room as well."""
    hold = fit.hold * (2 if harmful else 0.4 if left > MOST_LEFT else 1)
    strength = strength / (1 - min(0.5, left) / (2 if hold < fit.hold else 1))
    return round(min(STRONGEST, max(WEAKEST, strength)), 3), fit._replace(hold=hold)


def _fit_layers(
    solver: Solver, strength: float, fit: Fit, number: int, fitted: dict[str, bytes]
) -> tuple[dict[str, Change], pd.DataFrame]:
    """Each finished MLP is added to `fitted`, from which a run that was cut short goes on."""
    edit, curves = dict[str, Change](), []
    for layer in solver.layers:
        if (key := f"{number}-{layer}") not in fitted:
            changes, losses = solver.fit(layer, edit, strength, fit)
            fitted.update({key: dump_edit(changes), f"{key}-losses": to_json(losses)})
            offer_snapshot(lambda: Snapshot({}, dict(fitted)))
        edit |= load_edit(fitted[key])
        curves += [line | {"layer": layer} for line in json.loads(fitted[f"{key}-losses"])]
    return edit, pd.DataFrame(curves).assign(step=range(1, len(curves) + 1))
