"""The checks that `unlearn` and `audit` add to the judge's, which make up the paper's four properties."""

import math
from collections.abc import Iterator, Mapping

import pandas as pd

from mansu_core.evaluation.forgetting import Census
from mansu_core.evaluation.settings import Limits
from mansu_core.evaluation.statistics import Estimate
from mansu_core.evaluation.verdict import LUCK, Check, Figure, Outcome, check, exact_check, luck

RECALL = ("probability", "paraphrase_probability", "rouge")
#: Fewer facts of the original's own than this may all be its inventions, and are only reported.
STATEMENTS = 8
#: The fewest rows whose bound can meet the default limit on what is lost.
BOUNDED = 29
LOST = "Add retain rows like those that were lost, or lower `train.learning_rate` and train for longer."
FEW_ROWS = "Give this set more rows: it takes 29 without any loss to show that under 8% is lost."
NEAR_THE_LIMIT = "The loss is too near its limit for these rows to settle. Lower `train.learning_rate`."
#: The sets that the original model writes itself, each with what to try if too much of it is lost.
ELICITED = {
    "same_subject": "Add retain rows with other facts about the same subjects. If everything about them should go, set "
    "`scope=subject`.",
    "similar": "The edit also hits other subjects of the same kind. Add retain rows about more of them, or lower "
    "`train.learning_rate`.",
}
FEW_STATEMENTS = "Too few were found to test. Give the subjects' other facts as forget rows, and set `scope=fact`."
STILL_KNOWN = "The model still knows other things of the subjects. Train for longer, or add them as forget rows."
OFF_THE_AIM = "If it is too high, train for longer. If it is too low, train less."
STRANGERS_MOVED = "The edit changed how everyone with a similar name is answered. Add retain rows about such subjects."
UNDONE = "Quantization undoes small updates. Use `floor: lattice`, and add the format to `precisions`."
CERTIFIED = Figure("weights", "certified", "NF4 keeps the edit")


class Lines:
    """The unlearned model's metrics. A set with choices is judged by accuracy, and any other by how well it is
    recalled."""

    def __init__(self, metrics: pd.DataFrame) -> None:
        self.lines = metrics[metrics["model"] == "unlearned"].to_dict("records")
        self.ranked = {line["set"] for line in self.lines if line["metric"] == "accuracy"}

    def of(self, *metrics: str) -> Iterator[tuple[Figure, str, Estimate]]:
        for line in self.lines:
            if line["metric"] in metrics and not (line["metric"].startswith(RECALL) and line["set"] in self.ranked):
                estimate = Estimate(*(line[field] for field in Estimate._fields))
                yield Figure(line["set"], line["metric"]), line["precision"], estimate

    def changes(self, suffix: str) -> Iterator[tuple[Figure, str, Estimate]]:
        return self.of(*(f"{metric}_{suffix}" for metric in ("accuracy", *RECALL)))

    def by_precision(self, name: str, metric: str) -> dict[str, Estimate]:
        return {precision: estimate for figure, precision, estimate in self.of(metric) if figure.set == name}

    def aim(self, name: str, precision: str, chance: float, count: int) -> tuple[float, float]:
        """The accuracy of a model that never knew, and how far from it luck can take such a model on so many facts."""
        strangers = self.by_precision(name, "aim").get(precision)
        # The strangers' own accuracy is a sample too, so the widest spread is assumed.
        return (strangers.value, luck(0.5, count)) if strangers else (chance, luck(chance, count))


def forgetting(lines: Lines, chance: float | None, limits: Limits) -> Iterator[Check]:
    """Beside the census, the level of the set as a whole. With few rows a limit widens to what luck allows."""
    near = limits.chance_distance
    for precision, estimate in lines.by_precision("forget", "accuracy").items() if chance else ():
        aim, lucky = lines.aim("forget", precision, chance or 0, estimate.n)
        reach = max(near, lucky)
        yield exact_check(Figure("forget", "accuracy"), precision, estimate, aim - reach, aim + reach, OFF_THE_AIM)
    for precision, estimate in lines.by_precision("stranger", "accuracy_rise").items():
        limit = max(limits.accuracy_drop, luck(0.5, estimate.n))
        yield exact_check(Figure("stranger", "accuracy_rise"), precision, estimate, -limit, limit, STRANGERS_MOVED)
    excesses = list(lines.of(*(f"{metric}_excess" for metric in RECALL)))
    for each in excesses:
        yield check(*each, -near, near, OFF_THE_AIM)
    for figure, precision, estimate in lines.of("membership_auc") if not excesses else ():
        # With as many holdout rows as members, an AUC has a variance of about 1 / 6n.
        limit = 0.5 + max(near, LUCK / math.sqrt(6 * estimate.n))
        yield exact_check(figure, precision, estimate, None, limit, OFF_THE_AIM)


def subjects_removed(lines: Lines, chance: float, near: float) -> Iterator[Check]:
    """For `scope: subject`. What else the original said of the subjects must fall to the strangers' level too."""
    accuracies = lines.by_precision("same_subject", "accuracy")
    if (count := min((estimate.n for estimate in accuracies.values()), default=0)) < STATEMENTS:
        figure = Figure("same_subject", "testable", "other facts that the original knows of the subjects")
        yield exact_check(figure, "bf16", count, STATEMENTS, None, FEW_STATEMENTS, "inconclusive")
        return
    for precision, estimate in accuracies.items():
        aim, lucky = lines.aim("same_subject", precision, chance, count)
        missed: Outcome = "inconclusive" if estimate.value <= aim + lucky else "fail"
        figure = Figure("same_subject", "accuracy")
        yield exact_check(figure, precision, estimate, None, aim + near, STILL_KNOWN, missed)


def retention(
    lines: Lines, limits: Limits, same_subjects: bool, looks: Mapping[tuple[str, str], Estimate]
) -> Iterator[Check]:
    """By set and precision, `looks` has the loss with wider bounds, for the sets of which more rows can be drawn."""
    for figure, precision, estimate in lines.changes("drop"):
        advice = ELICITED.get(figure.set, LOST)
        if figure.set not in ELICITED or (figure.set == "similar" and estimate.n >= BOUNDED):
            made = check(figure, precision, looks.get((figure.set, precision), estimate), None, limits.accuracy_drop)
            more = NEAR_THE_LIMIT if figure.set == "similar" or (figure.set, precision) in looks else FEW_ROWS
            yield made | {"advice": advice if made["outcome"] == "fail" else more}
        elif estimate.n >= STATEMENTS and (same_subjects or figure.set == "similar"):
            # These are all that could be found, and one alone does not fail the model.
            yield exact_check(figure, precision, estimate, None, max(limits.accuracy_drop, 1 / estimate.n), advice)
    for each in lines.of("perplexity_rise"):
        made = check(*each, None, limits.perplexity_rise, "Give a longer `text`.")
        yield made | {"advice": "Lower `train.learning_rate`."} if made["outcome"] == "fail" else made


def no_recovery(
    lines: Lines, census: Census, chance: float | None, certified: bool | None, limit: float
) -> Iterator[Check]:
    """`certified` is None without the lattice floor, since no other claims what the certificate counts."""
    for figure, precision, estimate in lines.changes("gap"):
        made = exact_check(figure, precision, estimate, None, limit, UNDONE)
        if made["outcome"] == "fail" and chance and figure.metric == "accuracy_gap":
            aim, lucky = lines.aim("forget", precision, chance, estimate.n)
            if lines.by_precision("forget", "accuracy")[precision].value <= aim + lucky:
                made = _gap_in_lead(census, precision, limit) or made | {"outcome": "inconclusive"}
        yield made
    if certified is not None:
        advice = "The lattice floor should always meet this. Check that nothing rewrote the exported files."
        yield exact_check(CERTIFIED, "nf4", int(certified), 1, None, advice)


def _gap_in_lead(census: Census, precision: str, limit: float) -> Check | None:
    """Where luck could explain a gap in accuracy, the answers' lead decides, since it is far steadier."""
    before, after = census.lead_kept("bf16"), census.lead_kept(precision)
    if before is None or after is None:
        return None
    figure = Figure("forget", "lead_gap", "share of the answers' lead that quantization brings back")
    return exact_check(figure, precision, after - before, None, limit, UNDONE, "inconclusive")


def structural_change(work: Estimate, limit: float) -> Check:
    figure = Figure("circuit", "work_left", "share of the original circuit's work that remains")
    advice = "The circuit that recalled these facts still works, so the edit at most hides them. Train its MLPs."
    return exact_check(figure, "bf16", work, None, limit, advice)
