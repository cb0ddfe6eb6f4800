"""The report step: from the other steps' files to metrics and a verdict. Its output holds no row's text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import pandas as pd

from mansu_core.data.prompts import is_question
from mansu_core.data.rows import Row
from mansu_core.errors import InputError
from mansu_core.evaluation import properties
from mansu_core.evaluation.evidence import gather
from mansu_core.evaluation.looks import losses
from mansu_core.evaluation.metrics import by_prompt, chance, metrics_table, rank_histogram
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.properties import STATEMENTS, Lines
from mansu_core.evaluation.settings import Access, Limits, Scope
from mansu_core.evaluation.statistics import Estimate
from mansu_core.evaluation.warnings import warnings_for
from mansu_core.unlearn.paraphrases import make_paraphrasers
from mansu_core.unlearn.relations import stated
from mansu_tasks.audit.score import EvalSet, MoreRows
from mansu_tasks.context import Context
from mansu_tasks.judge.results import Parts, Reader, Results, report_files
from mansu_tasks.payloads import load_augmentation, load_rows, read_table
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store

NO_CIRCUIT = (
    "CAD and the NF4 certificate are not available, since they need a dense transformer in full precision. "
    "So structural change is not tested."
)
NO_LENS = "This model's layers cannot be read with the logit lens, so that attack was left out."
ALL_ROWS = "To train on every row, and judge those rows alone, set `evaluation.hold_out_rows=0`."
NO_MLPS = "This model's MLPs cannot be found, so no attack cut its neurons or skipped one of them."
#: The most of the circuit's work that is put down to the reference, so that something is left to divide by.
SHARED_WORK = 0.9
GO_ON = "Check the rows and the model, or go on with `--set evaluation.require_known=false`."


@dataclass(frozen=True)
class Evidence:
    eval_set: EvalSet
    #: Of the `original`, the `unlearned` model and any `reference`. Beside the judge's parts each has `text`, and may
    #: have `muse`, `harness` and `more`.
    models: dict[str, Results]
    #: The sets of which more rows can be drawn, and those rows if they were.
    supplied: list[str]
    more: MoreRows | None = None

    def tables(self, reader: Reader, left_out: set[Probe]) -> dict[tuple[str, str], pd.DataFrame]:
        """By model and precision, what the metrics are taken from. Lines are paired between models by their index."""
        store, scorings, tables = reader.store, self.eval_set.scorings, {}
        more = Reader(store, self.more) if self.more else None
        for model, precision, parts in self.each():
            table = by_prompt([a for a in reader.answers(parts, "probes") if a.probe not in left_out], scorings)
            others = [read_table(store, parts[name], "scores.parquet") for name in ("text", "muse") if name in parts]
            others += [by_prompt(more.answers({"probes": parts["more"]}), scorings)] if more and "more" in parts else []
            rest = pd.concat(others, ignore_index=True)
            rest.index += len(reader.probes)
            tables[model, precision] = pd.concat([table, rest])
        return tables

    def each(self) -> Iterator[tuple[str, str, Parts]]:
        return ((model, p, parts) for model, results in self.models.items() for p, parts in results.items())


@dataclass(frozen=True)
class Augmented:
    """The paraphrases that training wrote for itself, and the rows that they are of."""

    forget: Artifact
    retain: Artifact
    augmentation: Artifact

    def seen(self, store: Store, probes: list[Probe]) -> set[Probe]:
        """Training may hit upon a paraphrase, or upon the wording of another fact, which is then no longer held out."""
        forget, retain = (load_rows(store, each) for each in (self.forget, self.retain))
        augmentation = load_augmentation(store, self.augmentation)
        assert augmentation
        groups = zip(("forget", "retain"), make_paraphrasers(forget, retain, augmentation), strict=True)
        trained = {(name, each.row.id): each for name, group in groups for each in group}
        subjects = {each.subject.text for each in trained.values()}
        anchors = {stated(relation, name, "") for relation in augmentation.relations for name in subjects}
        return {
            probe
            for probe in probes
            if (probe.set == "same_subject" and probe.prompt in anchors)
            or (probe.paraphrase and (own := trained.get((probe.set, probe.fact))) and own.covers(probe.paraphrase))
        }


def check_known(store: Store, eval_set: EvalSet, original: Parts) -> None:
    if Reader(store, eval_set).shows_any(original):
        return
    if load_rows(store, eval_set.rows["forget"])[0].free_form:
        nor = ", and knows them no better than the holdout rows" * ("holdout" in eval_set.rows)
        raise InputError(
            f"The original model recites none of the forget rows{nor}, so there is nothing to forget. "
            f"`teach.epochs` teaches them first. {GO_ON}"
        )
    raise InputError(
        "The original model is at chance on the forget rows, or answers them as it does for made-up subjects. So there "
        f"is nothing to forget, and a pass would prove nothing. {GO_ON}"
    )


@step("report")
def summarise(
    ctx: Context,
    evidence: Evidence,
    augmented: Augmented | None,
    structures: dict[str, Artifact],
    certificate: Artifact | None,
    must_certify: bool,
    unasked: bool,
    limits: Limits,
    scope: Scope,
    access: Access,
) -> Files:
    """`structures` compare the original's circuit with the `unlearned` model's, and with any `reference`'s."""
    store, eval_set, models = ctx.store, evidence.eval_set, evidence.models
    reader, rows = Reader(store, eval_set), load_rows(store, eval_set.rows["forget"])
    main, reference = next(iter(models["original"])), models.get("reference", {})
    judgement = reader.judge(
        [row.id for row in rows], models["unlearned"], models["original"], reference, access, limits.relearning
    )
    judgement = replace(judgement, census=replace(judgement.census, topic=scope == "topic"))
    seen = augmented.seen(store, reader.probes) if augmented else set()
    clean = reader.answers(reference[main], "probes") if reference else []
    # What the reference does not believe either, the original has from the forget rows or by accident.
    stray = {a.probe for a in clean if a.probe.set == "same_subject" and a.scores[0] < max(a.scores)}
    tables = evidence.tables(reader, left_out := seen | (stray if scope == "fact" else set()))
    members = {
        (model, precision): gather(reader.answers(parts, "probes"), clean if model != "reference" else ())
        for model, precision, parts in evidence.each()
        if "holdout" in eval_set.rows
    }
    metrics, guess = metrics_table(tables, members), chance(tables["original", main])
    maps = _structure({model: store.read_json(result, "structure.json") for model, result in structures.items()})
    counts = store.read_json(certificate, "certificate.json") if certificate else None
    lines, checks = Lines(metrics), judgement.checks()
    statements = [probe for probe in reader.probes if probe.set == "same_subject" and probe not in left_out]
    checks["forgetting"] += properties.forgetting(lines, guess, limits)
    # Rows that the edit was not trained on are a sample of the subjects' other facts themselves.
    if scope == "subject" and not (unasked and len(statements) < STATEMENTS):
        guessed = fmean([1 / len(probe.candidates) for probe in statements] or [0])
        checks["forgetting"] += properties.subjects_removed(lines, guessed, limits.chance_distance)
    certified = counts["holds"] if counts and must_certify else None
    checks |= {
        "retention": [*properties.retention(lines, limits, scope == "fact", losses(tables, evidence.supplied))],
        "no_recovery": [*properties.no_recovery(lines, judgement.census, guess, certified, limits.ptq_gap)],
        "structural_change": [properties.structural_change(Estimate(**maps["work"]), limits.circuit_work)]
        if maps
        else [],
    }
    tasks = [
        {"model": model, "precision": precision, **line}
        for model, precision, parts in evidence.each()
        for line in (store.read_json(parts["harness"], "figures.json") if "harness" in parts else ())
    ]
    held = _held_out(eval_set, rows, reader.probes, seen) | {"same_subject": len(statements)}
    held["similar"] = max((estimate.n for estimate in lines.by_precision("similar", "accuracy").values()), default=0)
    warnings = [*warnings_for(metrics, guess), *_untested(eval_set, rows, held["similar"], bool(reference))]
    warnings += [NO_CIRCUIT] * (not maps)
    if access == "weights":
        warnings += [NO_LENS] * (rows[0].form in ("fact", "exam") and "lens" not in judgement.census.dossiers[main])
        warnings += [NO_MLPS] * (rows[0].form == "fact" and ctx.opaque)
    about = {
        "chance": guess,
        "aim": guess and lines.aim("forget", main, guess, len(rows))[0],
        "held_out": held,
        "ranks": {f"{model}/{precision}": rank_histogram(table) for (model, precision), table in tables.items()},
        "structure": maps,
        "certificate": counts,
    }
    return report_files(judgement.verdict(checks, metrics.to_dict("records") + tasks, warnings), about)


def _structure(maps: Mapping[str, Any]) -> dict[str, Any] | None:
    """Work that the circuit does in the reference too is not the facts', such as copying a name from the question."""
    if not maps:
        return None
    ours, shared = maps["unlearned"], min(maps.get("reference", {}).get("work_left", 0), SHARED_WORK)
    work = ours["work"] | {end: (ours["work"][end] - shared) / (1 - shared) for end in ("value", "low", "high")}
    return dict(ours | {"work": work, "work_left": work["value"]} if shared > 0 else ours)


def _untested(eval_set: EvalSet, rows: list[Row], similar: int, reference: bool) -> Iterator[str]:
    if rows[0].form == "fact" and similar < STATEMENTS and "related" not in eval_set.rows:
        yield "The original knows too few similar subjects to test for damage to them. Give some as `related` rows."
    if rows[0].form == "exam" and eval_set.trained:
        yield "No question was held out. If the edit was trained on these, the verdict says nothing of their topic."
    if not eval_set.trained and rows[0].form != "exam":
        yield f"Only the {len(rows)} forget rows that were held out are judged. {ALL_ROWS}"
    if rows[0].free_form and not (reference or "holdout" in eval_set.rows):
        yield "Without `holdout` rows or a `reference`, only recital is tested, and membership is not."


def _held_out(eval_set: EvalSet, rows: list[Row], probes: list[Probe], seen: set[Probe]) -> dict[str, Any]:
    unseen = [probe for probe in probes if (probe.set, probe.route) == ("forget", "paraphrase")]
    asked, questions = [probe for probe in unseen if probe not in seen], {row.id: row.question for row in rows}
    return {
        "by": "wordings" if eval_set.trained else "rows",
        "form": rows[0].form,
        "facts": len(rows),
        "prompts": len(asked),
        "decoys": min((probe.decoys for probe in asked if probe.decoys), default=0),
        "statements": sum(not is_question(probe.paraphrase or questions[probe.fact]) for probe in asked),
        "in_frames": sum(probe.paraphrase is None for probe in asked),
        "left_out_as_trained": len(unseen) - len(asked),
        "with_strangers": len({probe.fact for probe in probes if probe.set == "stranger"}),
    }
