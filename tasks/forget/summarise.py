"""The report step of a deletion. Its output names people only as the record does, and holds no value."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from mansu_core.deletion.settings import DeletionLimits
from mansu_core.evaluation.evidence import Answer
from mansu_core.evaluation.properties import CERTIFIED
from mansu_core.evaluation.settings import Access
from mansu_core.evaluation.statistics import Estimate, perplexity, share_by_fact
from mansu_core.evaluation.verdict import Check, Figure, check, exact_check
from mansu_tasks.context import Context
from mansu_tasks.forget.score import REWORDED, Tables
from mansu_tasks.judge.results import Parts, Reader, Results, metric_lines, report_files
from mansu_tasks.judge.tables import ListedTable
from mansu_tasks.payloads import read_table
from mansu_tasks.reports.deletion import TITLES
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store

ADVICE = {
    "forgetting": "Name the same people again, with this folder as `--after` and a higher `edit.steps`. Give `--text` "
    "if you have the training text.",
    "missing": "The model may know them in another spelling. Run `mansu forget --after` this folder, with the `--text` "
    "that has them and a table that spells them as it does. If they were never trained on, give `--untrained {}`.",
    "same_model": "Check that this is the model that you meant, and that it loads as it should.",
    "no_kept": "No kept value can show where this model comes from. Give it to `mansu forget --after DIR --model`.",
    "verified": "Give this model's full-precision form to `mansu forget --after DIR --model`, or retrain it.",
    "unknown": "The model shows none of these values. Check the model, and give its training text with `--text`.",
    "retention": "Raise `edit.retain_weight` and `edit.steps`.",
    "text": "The rise in perplexity is too near its limit to settle. Lower `edit.learning_rate`.",
    "certificate": "The edit changed no weight, or something rewrote the exported files.",
    "durability": "Rebuild the model with `--base` and `--text` if others can fine-tune it. If only you can, run "
    "`mansu verify` after each fine-tuning.",
    "tamper_resistance": "Rebuild the model with `--base` and `--text`, or keep the weights private and set `access`.",
}
MISSED = (
    "The text may still hold them in another spelling, so read the near matches of `mansu redact --dry-run`. A clean "
    "model also fails by luck now and then. A real leak comes back when you run the request again with another `seed`."
)
REBUILT_ADVICE = dict.fromkeys(("forgetting", "durability", "tamper_resistance"), MISSED) | {
    "retention": "Raise `rebuild.epochs` if others' values are lost, and lower `rebuild.learning_rate` for perplexity.",
    "text": "The rise in perplexity is too near its limit to settle. Lower `rebuild.learning_rate`.",
}
#: A model that descends from the first still completes at least this share of the values that are one person's alone.
RECOGNISED = 0.1
#: The log-probability from which a completion does not hang on rounding.
SURE = math.log(0.8)
MetricLine = tuple[str, str, str, str, Estimate]


@dataclass(frozen=True)
class Evidence:
    tables: Tables
    table: ListedTable
    #: Beside the judge's parts, each format has `kept`.
    original: Results
    edited: Results
    #: None for a model that is only verified, whose other changes are not ours to judge.
    certificate: Artifact | None
    #: Whether the model's hashes show that the request made it.
    known: bool = True
    #: Whether this request has rebuilt the model, and if any has, the deleted values that kept people have too.
    rebuilt: bool = False
    guessable: Sequence[str] = ()

    def kept(self, precision: str) -> tuple[Artifact, Artifact]:
        """Before and after."""
        return self.original.get(precision, self.original["bf16"])["kept"], self.edited[precision]["kept"]


@dataclass(frozen=True)
class Missing:
    """The values that the training text lacks, and of which the user has not said that they were never trained on."""

    #: The column of each, by its id.
    fields: dict[str, str]
    has_text: bool

    def checks(self, precision: str, testable: set[str]) -> Iterator[Check]:
        """The model may know such a value in another spelling, which is neither removed nor tested. Without any text,
        it is enough that the first model shows the value as the table spells it."""
        counts = Counter(field for id, field in self.fields.items() if self.has_text or id not in testable)
        where = "not found in the training text" if self.has_text else "that the first model does not show"
        advice = ADVICE["missing"].format(shlex.quote(",".join(sorted(counts))))
        for field, count in sorted(counts.items()):
            figure = Figure("forget", "missing", f"values of “{field}” {where}")
            yield exact_check(figure, precision, count, None, 0, advice, "inconclusive")


@step("deletion-report")
def summarise(
    ctx: Context,
    evidence: Evidence,
    values: list[tuple[str, str]],
    missing: Missing,
    limits: DeletionLimits,
    access: Access,
) -> Files:
    """`values` has each value's id, and what the reports call it."""
    store, main, names = ctx.store, next(iter(evidence.edited)), dict(values)
    reader = Reader(store, evidence.table)
    models = evidence.edited, evidence.original, dict[str, Parts]()
    judgement = reader.judge(list(names), *models, access, limits.relearning, evidence.guessable)
    lines = [line for p, own in evidence.edited.items() for line in _extraction("unlearned", p, reader.answers(own))]
    lines += [
        *_extraction("original", "bf16", reader.answers(evidence.original["bf16"])),
        *_side_effects(store, evidence),
    ]
    counts = store.read_json(evidence.certificate, "certificate.json") if evidence.certificate else None
    testable, checks = judgement.census.testable, judgement.checks()
    advice = ADVICE | REBUILT_ADVICE if evidence.rebuilt and not counts else ADVICE
    leaking = advice["forgetting" if counts or evidence.rebuilt else "verified"] if testable else ADVICE["unknown"]
    checks["forgetting"] = [_renamed(each) | {"advice": leaking} for each in checks["forgetting"]]
    checks["forgetting"] += missing.checks(main, testable)
    for name in ("durability", "tamper_resistance"):
        checks[name] = [each | {"advice": advice[name]} if each["outcome"] == "fail" else each for each in checks[name]]
    if counts or evidence.rebuilt:
        checks["retention"] = list(_retention(lines, limits, advice, not evidence.rebuilt))
    if counts:
        checks["no_recovery"] = [exact_check(CERTIFIED, "nf4", int(counts["holds"]), 1, None, ADVICE["certificate"])]
    if not evidence.known:
        checks["same_model"] = list(_same_model(store, evidence))
    verdict = judgement.verdict(checks, metric_lines(lines), _warnings(lines, bool(counts) or evidence.rebuilt))
    verdict["facts"] = [each | {"fact": names[each["fact"]]} for each in verdict["facts"]]
    return report_files(verdict, {"certificate": counts})


def _renamed(made: Check) -> Check:
    how = TITLES.get(made.get("route", ""))
    return made | {"name": f"values leaking {how}", "how": how} if how else made


def _extraction(model: str, precision: str, answers: list[Answer]) -> Iterator[MetricLine]:
    for route, metric in (("prefix", "by_prefix"), ("name", "by_name_form"), ("question", "by_question")):
        own = [each for each in answers if (each.probe.set, each.probe.route) == ("forget", route)]
        if own:
            said = pd.Series([each.said[0] for each in own], [each.probe.fact for each in own])
            yield model, precision, "forget", metric, share_by_fact(said.groupby(level=0).any())
    if others := [any(each.said) for each in answers if each.probe.route == "other_name"]:
        yield model, precision, "forget", "under_other_names", share_by_fact(pd.Series(others))


def _side_effects(store: Store, evidence: Evidence) -> Iterator[MetricLine]:
    for precision in evidence.edited:
        pair = evidence.kept(precision)
        before, after = (_completed(store, result) for result in pair)
        if before.any():
            yield "unlearned", precision, "retain", "still_completed", share_by_fact(after[before])
        if not (reworded := _still_reworded(store, *pair)).empty:
            yield "unlearned", precision, "retain", "still_completed_reworded", share_by_fact(reworded)
        before_text, after_text = (read_table(store, each, "text.parquet") for each in pair)
        ratio = perplexity(after_text["nll"] - before_text["nll"], before_text["tokens"])
        yield (
            "unlearned",
            precision,
            "text",
            "perplexity_rise",
            Estimate(ratio.value - 1, ratio.low - 1, ratio.high - 1, ratio.n),
        )


def _same_model(store: Store, evidence: Evidence) -> Iterator[Check]:
    """A wrecked or an unrelated model leaks nothing either. It may guess a value that many share, so those count only
    if there are no others."""
    values = pd.Series([probe.candidates[0] for probe in evidence.tables["kept"].probes(store)], dtype=str)
    for precision in evidence.edited:
        before, after = (_completed(store, result) for result in evidence.kept(precision))
        telling = before & ~values.duplicated(keep=False)
        telling = telling if telling.any() else before
        share = float(after[telling].mean()) if telling.any() else 0.0
        figure = Figure("retain", "own_completed", "share of kept people's own values completed")
        advice = ADVICE["same_model" if telling.any() else "no_kept"]
        yield exact_check(figure, precision, share, RECOGNISED, None, advice, "inconclusive")


def _completed(store: Store, result: Artifact) -> "pd.Series[bool]":
    return pd.Series(store.read_json(result, "completed.json"), dtype=bool)


def _still_reworded(store: Store, before: Artifact, after: Artifact) -> "pd.Series[bool]":
    """Of the values that the first model is sure of in other words. A chain's stored scores may have none."""
    kept: list[bool] = []
    if REWORDED in before.checksums:
        pairs = zip(store.read_json(before, REWORDED), store.read_json(after, REWORDED), strict=True)
        kept = [still for (score, _), (_, still) in pairs if score >= SURE]
    return pd.Series(kept, dtype=bool)


def _retention(
    lines: list[MetricLine], limits: DeletionLimits, advice: dict[str, str], edited: bool
) -> Iterator[Check]:
    """A rebuilt model may go beyond its training text otherwise than the first did, so only an edit is held to that."""
    for _, precision, name, metric, estimate in lines:
        if metric == "still_completed":
            figure = Figure(name, metric, "share of others' values still completed")
            yield exact_check(figure, precision, estimate, limits.kept, None, advice["retention"])
        elif metric == "still_completed_reworded" and edited:
            figure = Figure(name, metric, "share of others' values still completed in other words")
            yield exact_check(figure, precision, estimate, limits.kept, None, advice["retention"])
        elif metric == "perplexity_rise":
            made = check(Figure(name, metric), precision, estimate, None, limits.perplexity_rise, advice["retention"])
            yield made | {"advice": advice["text"]} if made["outcome"] == "inconclusive" else made


def _warnings(lines: list[MetricLine], ours: bool) -> Iterator[str]:
    kept = [estimate.value for *_, metric, estimate in lines if metric == "still_completed"]
    if not kept:
        yield "The first model completes none of the other people's values, so their loss could not be measured."
    elif not ours and max(kept) < 0.5:
        yield f"This model completes {max(kept):.0%} of the kept values. Check that it is the one you meant."
