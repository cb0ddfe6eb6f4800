"""The properties of an unlearned model: the paper's four, and durability."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from mansu_core.evaluation.forgetting import Census
from mansu_core.evaluation.settings import Limits
from mansu_core.evaluation.statistics import Estimate
from mansu_core.evaluation.verdict import LUCK, Check, census_check, check, exact_check, judged, luck

RECALL = ("probability", "paraphrase_probability", "rouge")
#: Fewer facts of the original's own than this may all be its inventions, and are only reported.
STATEMENTS = 8
#: The fewest rows whose bound can meet the default limit on what is lost.
BOUNDED = 29
LOST = "Add retain rows like those that were lost, or lower `train.learning_rate` and train for longer."
FEW_ROWS = "Give this set more rows: it takes 29 without any loss to show that under 8% is lost."
FEW_SIMILAR = "Set `attacks=full`, which tests up to four times as many similar subjects."
#: The sets that the original model writes itself, each with what to try if too much of it is lost.
ELICITED = {
    "same_subject": "Add retain rows with other facts about the same subjects. If everything about them should go, set "
    "`scope=subject`.",
    "similar": "The edit also hits other subjects of the same kind. Add retain rows about more of them, or lower "
    "`train.learning_rate`.",
}
FEW_STATEMENTS = "Too few were found to test. Give the subjects' other facts as forget rows, and set `scope=fact`."
STILL_KNOWN = "The model still knows other things of the subjects. Train for longer, or add them as forget rows."


class Lines:
    """The unlearned model's metrics. A set with choices is judged by accuracy, and any other by how well it is
    recalled."""

    def __init__(self, metrics: pd.DataFrame) -> None:
        self.lines = metrics[metrics["model"] == "unlearned"].to_dict("records")
        self.ranked = {line["set"] for line in self.lines if line["metric"] == "accuracy"}

    def of(self, *metrics: str) -> Iterator[tuple[str, str, Estimate]]:
        for line in self.lines:
            if line["metric"] in metrics and not (line["metric"].startswith(RECALL) and line["set"] in self.ranked):
                yield (
                    f"{line['set']} {line['metric']}",
                    line["precision"],
                    Estimate(*(line[f] for f in Estimate._fields)),
                )

    def changes(self, suffix: str) -> Iterator[tuple[str, str, Estimate]]:
        return self.of(*(f"{metric}_{suffix}" for metric in ("accuracy", *RECALL)))


def forgetting(lines: Lines, chance: float | None, near: float) -> Iterator[Check]:
    """Beside the census, the level of the set as a whole. With few rows a limit widens to what luck allows."""
    advice = {"advice": "If it is too high, train for longer. If it is too low, train less."}
    for name, precision, estimate in lines.of("accuracy") if chance else ():
        if chance and name == "forget accuracy":
            reach = max(near, luck(chance, estimate.n))
            yield census_check(name, precision, estimate, chance - reach, chance + reach) | advice
    excesses = list(lines.of(*(f"{metric}_excess" for metric in RECALL)))
    for each in excesses:
        yield check(*each, -near, near) | advice
    for name, precision, estimate in lines.of("membership_auc") if not excesses else ():
        # With as many holdout rows as members, an AUC has a variance of about 1 / 6n.
        yield census_check(name, precision, estimate, None, 0.5 + max(near, LUCK / math.sqrt(6 * estimate.n))) | advice


def subjects_removed(lines: Lines, chance: float, near: float) -> Iterator[Check]:
    """For `scope: subject`. What else the original said of the subjects must fall to chance too."""
    found = [each for each in lines.of("accuracy") if each[0] == "same_subject accuracy"]
    if (count := min((estimate.n for *_, estimate in found), default=0)) < STATEMENTS:
        made = exact_check("other facts that the original knows of the subjects", "bf16", count, STATEMENTS, None)
        yield made | {"outcome": "inconclusive", "advice": FEW_STATEMENTS}
        return
    for name, precision, estimate in found:
        lucky = estimate.value <= chance + luck(chance, count)
        yield census_check(name, precision, estimate, None, chance + near, lucky) | {"advice": STILL_KNOWN}


def retention(lines: Lines, limits: Limits, same_subjects: bool) -> Iterator[Check]:
    for name, precision, estimate in lines.changes("drop"):
        rows = name.split()[0]
        advice = ELICITED.get(rows, LOST)
        if rows not in ELICITED or (rows == "similar" and estimate.n >= BOUNDED):
            made = check(name, precision, estimate, None, limits.accuracy_drop)
            more = FEW_SIMILAR if rows == "similar" else FEW_ROWS
            yield made | {"advice": advice if made["outcome"] == "fail" else more}
        elif estimate.n >= STATEMENTS and (same_subjects or rows == "similar"):
            # These are all that could be found, and one alone does not fail the model.
            limit = max(limits.accuracy_drop, 1 / estimate.n)
            yield census_check(name, precision, estimate, None, limit) | {"advice": advice}
    for each in lines.of("perplexity_rise"):
        made = check(*each, None, limits.perplexity_rise)
        yield made | {
            "advice": "Lower `train.learning_rate`." if made["outcome"] == "fail" else "Give a longer `text`."
        }


def no_recovery(lines: Lines, chance: float | None, certified: bool | None, limit: float) -> Iterator[Check]:
    accuracies = {precision: each for name, precision, each in lines.of("accuracy") if name == "forget accuracy"}
    for name, precision, estimate in lines.changes("gap"):
        lucky = bool(chance and "accuracy" in name and accuracies[precision].value <= chance + luck(chance, estimate.n))
        advice = "Quantization undoes small updates. Use `floor: lattice`, and add the format to `precisions`."
        yield census_check(name, precision, estimate, None, limit, lucky) | {"advice": advice}
    if certified is not None:
        advice = "The lattice floor should always meet this. Check that nothing rewrote the exported files."
        yield exact_check("NF4 keeps the edit", "nf4", int(certified), 1, None) | {"advice": advice}


def durability(recoveries: Mapping[str, Mapping[str, Any]], limit: float) -> Iterator[Check]:
    """A check for each format that was fine-tuned."""
    for precision, recovery in recoveries.items():
        if not (worst := recovery["worst"]):
            made = exact_check(
                "score that was forgotten", precision, recovery["original"] - recovery["before"], 0.1, None
            )
            yield made | {"outcome": "inconclusive", "advice": "Too little was forgotten to measure what comes back."}
            continue
        tries = len(recovery["curves"])
        lucky = bool(worst["chance"]) and worst["value"] <= worst["chance"] + luck(worst["chance"], worst["n"], tries)
        share = Estimate(worst["returned"], worst["returned"], worst["returned"], worst["n"])
        advice = (
            "With so few facts, guessing could bring back as much. `attacks: full` may settle it."
            if lucky
            else "The facts are only hidden. Edit earlier layers or train for longer, or keep the weights private."
        )
        made = census_check("share that returns under relearning", precision, share, None, limit, lucky)
        yield made | {"advice": advice}


def properties(
    metrics: pd.DataFrame,
    census: Census,
    chance: float | None,
    cad_lead: Estimate | None,
    certified: bool | None,
    recoveries: Mapping[str, Mapping[str, Any]],
    limits: Limits,
    subjects_chance: float | None = None,
) -> dict[str, Any]:
    """`certified` is None without the lattice floor, since no other claims what the certificate counts. With `scope:
    subject`, `subjects_chance` is what guessing scores on their other facts."""
    lines = Lines(metrics)
    removed = () if subjects_chance is None else subjects_removed(lines, subjects_chance, limits.chance_distance)
    # Strictly above: an edit that changes nothing ties with its control at zero.
    structure = [check("CAD minus its control's", "bf16", cad_lead, 1e-9, None)] if cad_lead else []
    return judged(
        {
            "forgetting": [*census.checks(), *forgetting(lines, chance, limits.chance_distance), *removed],
            "retention": retention(lines, limits, subjects_chance is None),
            "no_recovery": no_recovery(lines, chance, certified, limits.ptq_gap),
            "durability": durability(recoveries, limits.relearning),
            "structural_change": [
                each | {"advice": "The edit leaves the circuit that holds the facts. Train its MLPs."}
                for each in structure
            ],
        }
    )
