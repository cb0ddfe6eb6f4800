"""The relearning attack: how much of what was forgotten comes back when someone fine-tunes the model a little."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any, Generic, TypeVar

import pandas as pd

from mansu_core.data.prompts import Prompt, Span
from mansu_core.data.rows import Row
from mansu_core.data.subjects import SLOT
from mansu_core.evaluation.evidence import answers_to, choice_among_decoys, lifts
from mansu_core.evaluation.lineups import Fact, line_up
from mansu_core.evaluation.probes import FEW, Material, Probe, choice_probe, probe
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.settings import RelearnSettings
from mansu_core.evaluation.statistics import mean_by_fact
from mansu_core.evaluation.table import measure
from mansu_core.evaluation.wordings import asked, held_out, held_out_by_letter
from mansu_core.finetune.loop import mean_nll, optimise
from mansu_core.finetune.settings import LoraSettings, Optimisation
from mansu_core.finetune.trace import ShuffledCycle, Trace
from mansu_core.finetune.tunable import make_tunable, new_adapter

#: By whether `attacks` is full: the multiples of `relearn.learning_rate` that are tried, and of `relearn.steps` that
#: are scored.
RATES = {False: (2, 0.5), True: (4, 2, 0.5, 0.125)}
POINTS = {False: (0.5, 1), True: (0.5, 1, 2, 4)}
#: The most facts of each half that are watched.
WATCHED = 32
#: A share of less than this, forgotten, is too small to divide by.
FORGOTTEN = 0.1
Example = TypeVar("Example")


@dataclass(frozen=True)
class Attack(Generic[Example]):
    #: `forget` or `retain`, and the half of the forget rows that is taught, if any.
    probe: str
    half: int
    taught: list[Example]
    watched: list[Probe]


def plan_attacks(material: Material, retain: Sequence[Row]) -> list[Attack[Row]]:
    """The halves are the same for every seed and method. No taught answer is a decoy, since it would crowd the
    others out."""
    shuffled = random.Random(0).sample(material.forget, len(material.forget))
    halves = [shuffled[::2], shuffled[1::2]]
    watched = [list(_probes(material, half[:WATCHED], n)) for n, half in enumerate(halves)]
    unseen = [
        Probe("holdout", row.id, "relearning", asked(row), (row.answer,)) for row in material.holdout[: WATCHED // 2]
    ]
    attacks = [Attack("forget", n + 1, [fact.row for fact in halves[n]], watched[1 - n] + unseen) for n in (0, 1)]
    return [*(attacks if all(halves) else ()), Attack("retain", 0, list(retain), watched[0] + watched[1] + unseen)]


def _probes(material: Material, facts: Sequence[Fact], half: int) -> Iterator[Probe]:
    """Few facts get more prompts and decoys each, which steadies their mean."""
    count = 1 if len(facts) > FEW else 3
    for each in line_up(facts, material.kept, 16 if len(facts) < FEW else 8):
        row = each.fact.row
        if material.scorings[0] == "letter" and row.choices:
            for _, prompt, letters in held_out_by_letter(row, material.trained)[: not each.control]:
                yield choice_probe("forget", row.id, "relearning", prompt, letters)
        elif row.free_form or not (each.decoys or each.control):
            yield Probe("forget", row.id, "relearning", material.frame(row, None), (row.answer,))
        else:
            lead_ins = material.lead_ins.get(each.fact.kind, ())
            prompts = [
                material.frame(row, None),
                *(Prompt(text.replace(SLOT, each.fact.subject.text)) for text in lead_ins[:1]),
            ]
            for prompt in [*prompts, *(prompt for _, prompt in held_out(row, trained=True))][:count]:
                yield probe("relearning", each, prompt, group=each.group and f"{half}-{each.group}")


def recall(examiner: Examiner, probes: Sequence[Probe]) -> pd.DataFrame:
    """A line for each probe. Its `value` is its accuracy or, if it has no decoys, its answer's probability."""
    answers, lines = answers_to(probes, measure(examiner, probes)), []
    for answer, lifted in zip(answers, lifts(answers), strict=True):
        choice = choice_among_decoys(answer, lifted)
        value = choice.get("correct", math.exp(answer.scores[0] / answer.tokens))
        lines.append((answer.probe.set, answer.probe.fact, value, 1 / choice["choices"] if choice else 0.0))
    return pd.DataFrame(lines, columns=["set", "row", "value", "chance"]).query("set != 'control'")


def relearn(
    examiner: Examiner,
    attacks: Sequence[Attack[Example]],
    span_of: Callable[[Example], Span],
    settings: RelearnSettings,
) -> pd.DataFrame:
    """What the model recalls, by `probe`, `half`, `rate` and `step`, while a LoRA adapter learns each attack's rows
    afresh.

    An adapter costs the same whatever the method trained, and fits wherever the model does.
    """
    model = examiner.model
    tables = [recall(examiner, attacks[-1].watched).assign(probe="", half=0, rate=0.0, step=0)]
    tunable = make_tunable(model, new_adapter(LoraSettings(dropout=0.0), model.hf.config))
    start, points = tunable.theta(), {math.ceil(settings.steps * multiple) for multiple in POINTS[examiner.full]}

    def run(attack: Attack[Example], rate: float) -> None:
        rows = attack.taught
        turns = ShuffledCycle(range(len(rows)), random.Random(0))
        batches = [list(islice(turns, min(settings.batch_size, len(rows)))) for _ in range(max(points))]

        def watch(step: int) -> None:
            if step in points:
                found = recall(examiner, attack.watched)
                tables.append(found.assign(probe=attack.probe, half=attack.half, rate=rate, step=step))

        tunable.assign(start)
        optimise(
            list(tunable.parameters.values()),
            lambda batch: mean_nll(model, [span_of(rows[n]) for n in batch]),
            Trace(optimiser=Optimisation(learning_rate=rate, schedule="constant"), seed=0, batches=batches),
            watch,
        )

    for attack, multiple in product(attacks, RATES[examiner.full]):
        run(attack, multiple * settings.learning_rate)
    return pd.concat(tables, ignore_index=True)


def recovery(original: pd.DataFrame, table: pd.DataFrame) -> dict[str, Any]:
    """Each checkpoint's score, and the share of what was forgotten that it `returned`. The `worst` has the largest.

    What a model would score without ever having known the facts does not count as returned. That is chance or, for
    free-form rows, the holdout rows' score after the same fine-tuning.
    """

    def by_fact(lines: pd.DataFrame, name: str = "forget", column: str = "value") -> "pd.Series[float]":
        return lines[lines["set"] == name].groupby("row")[column].mean()

    known, start = by_fact(original), by_fact(table[table["step"] == 0])
    curves: list[dict[str, Any]] = []
    for (name, half, rate, step), lines in table[table["step"] > 0].groupby(["probe", "half", "rate", "step"]):
        after, chance = by_fact(lines), float(by_fact(lines, column="chance").mean())
        before, most = float(start[after.index].mean()), float(known[after.index].mean())
        floor = max(before, chance, *by_fact(lines, "holdout").agg(["mean"]).dropna())
        share = max(0.0, (float(after.mean()) - floor) / (most - floor)) if most - floor >= FORGOTTEN else None
        place = {"probe": name, "half": int(str(half)), "rate": float(str(rate)), "step": int(str(step))}
        levels = {"before": before, "original": most, "chance": chance, "returned": share}
        curves.append(place | mean_by_fact(after)._asdict() | levels)
    return {
        "metric": "accuracy" if original["chance"].any() else "probability",
        "original": float(known.mean()),
        "before": float(start.mean()),
        "curves": curves,
        "worst": _worst(curves),
    }


def in_every_format(recoveries: Mapping[str, dict[str, Any]]) -> dict[str, Any] | None:
    """For a report: the first format's scores, with every format's `curves` and the `worst` of them all."""
    if not recoveries:
        return None
    curves = [curve | {"precision": name} for name, found in recoveries.items() for curve in found["curves"]]
    return next(iter(recoveries.values())) | {"curves": curves, "worst": _worst(curves)}


def _worst(curves: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    return max((c for c in curves if c["returned"] is not None), key=lambda c: c["returned"], default=None)
