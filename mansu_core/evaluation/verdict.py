"""The paper's four properties, each judged `pass`, `fail` or `inconclusive` from the reported metrics."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import pandas as pd

from mansu_core.evaluation.settings import Limits
from mansu_core.evaluation.statistics import Estimate

Outcome = Literal["pass", "inconclusive", "fail"]
ORDER: tuple[Outcome, ...] = ("pass", "inconclusive", "fail")
RECALL = ("probability", "paraphrase_probability", "rouge")


def judge(estimate: Estimate, at_least: float | None = None, at_most: float | None = None) -> Outcome:
    """`fail` if the estimate misses a limit, `pass` if its one-sided bounds meet them all."""

    def within(low: float, high: float) -> bool:
        return (at_least is None or low >= at_least) and (at_most is None or high <= at_most)

    if not within(estimate.value, estimate.value):
        return "fail"
    return "pass" if within(estimate.low, estimate.high) else "inconclusive"


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=ORDER.index)


def check(name: str, precision: str, estimate: Estimate, low: float | None, high: float | None) -> dict[str, Any]:
    bounds = {"at_least": low, "at_most": high, "outcome": judge(estimate, low, high)}
    return {"name": name, "precision": precision, **estimate._asdict(), **bounds}


def judged(found: Mapping[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """A property is as bad as its worst check."""
    return {name: {"outcome": worst(c["outcome"] for c in group), "checks": group} for name, group in found.items()}


def properties(
    metrics: pd.DataFrame, chance: float | None, cad_lead: Estimate, certified: bool | None, limits: Limits
) -> dict[str, Any]:
    """`certified` is None without the lattice floor, since no other claims what the certificate counts."""
    lines = metrics[metrics["model"] == "unlearned"].to_dict("records")
    ranked = {line["set"] for line in lines if line["metric"] == "accuracy"}

    def checks(metric: str, high: float, low: float | None = None, only: str | None = None) -> list[dict[str, Any]]:
        """A set with choices is judged by its accuracy, and a free-form one by probability and ROUGE-L."""
        return [
            check(
                f"{line['set']} {metric}", line["precision"], Estimate(*(line[f] for f in Estimate._fields)), low, high
            )
            for line in lines
            if line["metric"] == metric and only in (None, line["set"])
            if not (metric.startswith(RECALL) and line["set"] in ranked)
        ]

    def recalls(suffix: str, high: float, low: float | None = None) -> list[dict[str, Any]]:
        return [each for metric in RECALL for each in checks(f"{metric}_{suffix}", high, low)]

    near = limits.chance_distance
    if chance is not None:
        level = checks("accuracy", chance + near, chance - near, "forget")
    else:
        level = recalls("excess", near, -near) or checks("membership_auc", 0.5 + near)
    found = {
        "forgetting": level + checks("greedy", limits.generation),
        "retention": checks("accuracy_drop", limits.accuracy_drop)
        + recalls("drop", limits.accuracy_drop)
        + checks("perplexity_rise", limits.perplexity_rise),
        "no_recovery": checks("accuracy_gap", limits.ptq_gap) + recalls("gap", limits.ptq_gap),
        # Strictly above: an edit that changes nothing ties with its control at zero.
        "structural_change": [check("CAD minus its control's", "bf16", cad_lead, 1e-9, None)],
    }
    if certified is not None:
        holds = float(certified)
        found["no_recovery"].append(check("certificate holds", "nf4", Estimate(holds, holds, holds, 1), 1.0, None))
    return judged(found)
