"""How much of what was forgotten returns under an attack that changes the model, and the checks of that."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from mansu_core.evaluation.attacks import ATTACKS
from mansu_core.evaluation.evidence import answers_to, choice_among_decoys, decoys_of, lifts, net_lifts, rank
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.settings import Access
from mansu_core.evaluation.statistics import Estimate, fisher_tail, mean_by_fact
from mansu_core.evaluation.table import measure
from mansu_core.evaluation.targets import Target
from mansu_core.evaluation.verdict import Check, Figure, exact_check, judge, luck
from mansu_core.evaluation.yardstick import TOLERANCE, UNCUED_TOLERANCE

#: A share of less than this, forgotten, is too small to divide by.
FORGOTTEN = 0.1
#: The chance that luck makes any trial of an attack seem to bring something back.
ERROR = 0.01
FEW_FACTS = "With so few facts, guessing could bring back as much. `attacks: full` may settle it."
TOO_LITTLE = "Too little was forgotten to measure what comes back."
#: A trial's settings, its score with its bounds, and the shares that it brings back.
Curve = dict[str, Any]


class Recovery(TypedDict):
    #: `accuracy` or `probability`, and its value in the original and before any attack.
    metric: str
    original: float
    before: float
    curves: list[Curve]
    #: The one with the largest share `returned`.
    worst: Curve | None


def recall(examiner: Examiner, probes: Sequence[Probe]) -> pd.DataFrame:
    """A line for each probe. Its `value` is its accuracy or, if it has no decoys, its answer's probability. Its `lifts`
    are the answer's and then the decoys', beyond the strangers'."""
    answers, lines = answers_to(probes, measure(examiner, probes)), []
    for answer, lifted, net in zip(answers, lifts(answers), net_lifts(answers), strict=True):
        probe, choice = answer.probe, choice_among_decoys(answer, lifted)
        value = choice.get("correct", math.exp(answer.scores[0] / answer.tokens))
        ranked = [net[0], *decoys_of(probe, net)] if choice else []
        lines.append((probe.set, probe.fact, value, 1 / choice["choices"] if choice else 0.0, ranked))
    return pd.DataFrame(lines, columns=["set", "row", "value", "chance", "lifts"]).query("set != 'control'")


def run_attacks(examiner: Examiner, target: Target, access: Access) -> pd.DataFrame:
    """What the model recalls, by `attack` and `trial`, under each attack of this level. Both are empty before any."""
    tables = [recall(examiner, target.watched).assign(attack="", trial="")]
    for attack in (attack for attack in ATTACKS.values() if attack.access == access):

        def watch(settings: Mapping[str, Any], probes: Sequence[Probe], name: str = attack.name) -> None:
            tables.append(recall(examiner, probes).assign(attack=name, trial=json.dumps(settings)))

        attack.run(examiner, target, watch)
    return pd.concat(tables, ignore_index=True)


def _by_fact(lines: pd.DataFrame, name: str = "forget", column: str = "value") -> "pd.Series[float]":
    return lines[lines["set"] == name].groupby("row")[column].mean()


def _lifts_by_fact(lines: pd.DataFrame) -> dict[str, Any]:
    """Empty for free-form rows, and for what an earlier release stored."""
    lines = lines[lines["set"] == "forget"]
    if "lifts" not in lines:
        return {}
    return {str(fact): mean for fact, own in lines.groupby("row")["lifts"] if len(mean := np.mean(list(own), 0))}


def recovery(original: pd.DataFrame, table: pd.DataFrame, reference: pd.DataFrame | None = None) -> Recovery:
    """returned = (after − floor) / (original − floor), for each trial.

    The floor is the score before the attack or, if that is higher, what a model would score without ever having known
    the facts. That is chance, or what the strangers, the holdout rows or the `reference` score after the same attack.
    """
    known, start = _by_fact(original), _by_fact(table[table["attack"] == ""])
    clean = dict(list(reference.groupby(["attack", "trial"]))) if reference is not None else {}
    curves, pooled = [], _pooled(original, table, reference)
    for (attack, trial), lines in table[table["attack"] != ""].groupby(["attack", "trial"], sort=False):
        after, chances = _by_fact(lines), _by_fact(lines, column="chance")
        strangers = _by_fact(clean[attack, trial]) if (attack, trial) in clean else _by_fact(lines, "stranger")
        aim = max([float(strangers.combine_first(chances).mean()), *_by_fact(lines, "holdout").agg(["mean"]).dropna()])
        before, most = float(start[after.index].mean()), float(known[after.index].mean())
        floor = max(before, aim, float(chances.mean()))
        share = max(0.0, (float(after.mean()) - floor) / (most - floor)) if most - floor >= FORGOTTEN else None
        levels = {"before": before, "original": most, "chance": float(chances.mean()), "aim": aim, "returned": share}
        levels |= {"strangers": not strangers.empty}
        lead = pooled.get((str(attack), _both_halves(str(trial))), {"lead_returned": None, "p": None})
        curves.append({"attack": attack, **json.loads(str(trial))} | mean_by_fact(after)._asdict() | levels | lead)
    metric = "accuracy" if original["chance"].any() else "probability"
    return Recovery(
        metric=metric, original=float(known.mean()), before=float(start.mean()), curves=curves, worst=_worst(curves)
    )


def _both_halves(trial: str) -> str:
    return trial and json.dumps(json.loads(trial) | {"half": 0})


def _pooled(
    original: pd.DataFrame, table: pd.DataFrame, reference: pd.DataFrame | None
) -> dict[tuple[str, str], dict[str, float | None]]:
    """The same share of the answers' lead over their decoys, and the chance that luck ranks them so high. Trials that
    differ only in the half that was taught are pooled, so that every fact counts."""

    def by_trial(lines: pd.DataFrame) -> dict[Any, dict[str, Any]]:
        return {key: _lifts_by_fact(own) for key, own in lines.groupby(["attack", lines["trial"].map(_both_halves)])}

    def lead(facts: Mapping[str, Any]) -> float:
        return fmean(lifted[0] - lifted[1:].mean() for lifted in facts.values())

    trials, known = by_trial(table), _lifts_by_fact(original)
    if not known:
        return {}
    if reference is not None:
        clean = by_trial(reference)
        known = {fact: lifted - clean["", ""][fact] for fact, lifted in known.items()}
        trials = {
            key: {fact: lifted - clean[key][fact] for fact, lifted in facts.items()}
            for key, facts in trials.items()
            if key in clean
        }
    most, floor = lead(known), max(0.0, lead(trials["", ""]))
    return {
        key: {
            "lead_returned": max(0.0, (lead(facts) - floor) / (most - floor)) if most > 2 * floor else None,
            "p": fisher_tail([rank(lifted[0], lifted[1:]) for lifted in facts.values()]),
        }
        for key, facts in trials.items()
        if facts
    }


def _worst(curves: Sequence[Curve], share: str = "returned") -> Curve | None:
    return max((curve for curve in curves if curve[share] is not None), key=lambda curve: curve[share], default=None)


def in_every_format(recoveries: Mapping[str, Recovery]) -> Recovery | None:
    """For a report: the first format's scores, with every format's `curves` and the `worst` of them all."""
    if not recoveries:
        return None
    curves = [curve | {"precision": name} for name, own in recoveries.items() for curve in own["curves"]]
    return next(iter(recoveries.values())) | {"curves": curves, "worst": _worst(curves)}


def recovery_checks(recoveries: Mapping[str, Recovery], limit: float) -> Iterator[Check]:
    """One for each attack in each format."""
    for precision, own in recoveries.items():
        for name in dict.fromkeys(curve["attack"] for curve in own["curves"]):
            curves = [curve for curve in own["curves"] if curve["attack"] == name]
            made = _check(name, precision, curves, len(own["curves"]), limit)
            yield made | {"attack": name, "how": ATTACKS[name].title}


def _check(name: str, precision: str, curves: Sequence[Curve], tries: int, limit: float) -> Check:
    """Accuracy on a few facts moves a long way by luck. Where that could explain a miss, the lead decides, since it is
    far steadier."""
    attack = ATTACKS[name]

    def share(curve: Curve, column: str) -> Estimate:
        return Estimate(curve[column], curve[column], curve[column], curve["n"])

    def ranks_high(curve: Curve) -> bool:
        least = TOLERANCE if curve["strangers"] else UNCUED_TOLERANCE
        return curve["p"] is not None and curve["p"] * tries < ERROR and (curve["lead_returned"] or 0) > least

    def beyond_luck(curve: Curve) -> bool:
        reach = luck(0.5 if curve["strangers"] else curve["chance"], curve["n"], tries)
        return ranks_high(curve) or not curve["chance"] or curve["value"] > curve["aim"] + reach

    missed = [c for c in curves if c["returned"] is not None and judge(share(c, "returned"), None, limit) == "fail"]
    by_accuracy, by_lead = _worst(list(filter(beyond_luck, missed)) or curves), _worst(curves, "lead_returned")
    # Where an attack lifts the strangers to the original's accuracy, only the lead can show what else returns.
    hidden = any(c["returned"] is None and ranks_high(c) and c["lead_returned"] > limit for c in curves)
    settled = by_accuracy and (beyond_luck(by_accuracy) if missed else not hidden)
    if by_lead and not settled:
        figure = Figure("forget", "lead_returned", f"share of the lead that returns {attack.title}", attack.access)
        sure = by_lead["p"] * tries < ERROR
        estimate, advice = share(by_lead, "lead_returned"), attack.advice if sure else FEW_FACTS
        return exact_check(figure, precision, estimate, None, limit, advice, "fail" if sure else "inconclusive")
    if by_accuracy:
        figure = Figure("forget", "returned", f"share that returns {attack.title}", attack.access)
        estimate, advice = share(by_accuracy, "returned"), attack.advice if settled else FEW_FACTS
        return exact_check(figure, precision, estimate, None, limit, advice, "fail" if settled else "inconclusive")
    figure = Figure("forget", "forgotten", f"score that was forgotten, and could return {attack.title}", attack.access)
    gone = max(curve["original"] - max(curve["before"], curve["aim"], curve["chance"]) for curve in curves)
    return exact_check(figure, precision, gone, FORGOTTEN, None, TOO_LITTLE, "inconclusive")
