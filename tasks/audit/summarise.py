"""The report step: from the other steps' files to metrics and a verdict. Its output holds no row's text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pandas as pd

from mansu_core.data.prompts import is_question
from mansu_core.data.rows import Row
from mansu_core.digests import to_json
from mansu_core.errors import InputError
from mansu_core.evaluation.census import examine, testable
from mansu_core.evaluation.evidence import Answer, answers_to, gather
from mansu_core.evaluation.forgetting import facts_table, take_census
from mansu_core.evaluation.metrics import by_prompt, chance, metrics_table, rank_histogram
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.properties import STATEMENTS, properties
from mansu_core.evaluation.relearning import in_every_format, recovery
from mansu_core.evaluation.settings import Limits, Scope
from mansu_core.evaluation.statistics import Estimate
from mansu_core.evaluation.verdict import worst
from mansu_core.evaluation.warnings import warnings_for
from mansu_core.unlearn.paraphrases import make_paraphrasers
from mansu_core.unlearn.relations import stated
from mansu_tasks.audit.score import EvalSet
from mansu_tasks.context import Context
from mansu_tasks.payloads import dump_table, load_augmentation, load_rows, read_table
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store

NO_CIRCUIT = (
    "CAD and the NF4 certificate are not available, since they need a dense transformer in full precision. "
    "So structural change is not tested."
)
NO_LENS = "This model's layers cannot be read with the logit lens, so that attack was left out."
ALL_ROWS = "To train on every row, and judge those rows alone, set `evaluation.hold_out_rows=0`."
ANSWERS = "answers.parquet"
GO_ON = "Check the rows and the model, or go on with `--set evaluation.require_known=false`."


@dataclass(frozen=True)
class Tested:
    """One model in one precision: each scoring step's result, by the step's name."""

    model: str
    precision: str
    results: dict[str, Artifact]

    def answers(self, store: Store, tables: Mapping[str, list[Probe]]) -> list[Answer]:
        """`tables` has the probes that each step was given."""
        steps = [name for name in tables if name in self.results]
        return [a for name in steps for a in answers_to(tables[name], read_table(store, self.results[name], ANSWERS))]

    def other_scores(self, store: Store) -> list[pd.DataFrame]:
        return [
            read_table(store, self.results[name], "scores.parquet")
            for name in ("evaluate", "muse")
            if name in self.results
        ]

    def task_metrics(self, store: Store) -> list[dict[str, Any]]:
        lines = store.read_json(self.results["harness"], "figures.json") if "harness" in self.results else []
        return [{"model": self.model, "precision": self.precision, **line} for line in lines]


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


def probe_tables(store: Store, eval_set: EvalSet) -> dict[str, list[Probe]]:
    return {"evaluate": eval_set.probes(store), "attack": eval_set.attacks(store)}


def check_known(store: Store, eval_set: EvalSet, original: Tested) -> None:
    """The original is the positive control. If it would pass, a pass would prove nothing."""
    dossier = gather(original.answers(store, probe_tables(store, eval_set)))
    if testable(dossier, examine(dossier, dossier)):
        return
    if load_rows(store, eval_set.rows["forget"])[0].free_form:
        nor = ", and knows them no better than the holdout rows" * ("holdout" in eval_set.rows)
        raise InputError(
            f"The original model recites none of the forget rows{nor}, so there is nothing to forget. "
            f"`teach.epochs` teaches them first. {GO_ON}"
        )
    raise InputError(
        "The original model is at chance on the forget rows. It neither gives their answers nor ranks them above "
        f"decoys more often than luck explains, so there is nothing to forget and a pass would prove nothing. {GO_ON}"
    )


@step("report")
def summarise(
    ctx: Context,
    eval_set: EvalSet,
    augmented: Augmented | None,
    tested: list[Tested],
    structure: Artifact | None,
    certificate: Artifact | None,
    relearning: dict[str, Artifact],
    must_certify: bool,
    limits: Limits,
    scope: Scope,
) -> Files:
    store, rows = ctx.store, load_rows(ctx.store, eval_set.rows["forget"])
    probes, main = probe_tables(store, eval_set), tested[0].precision
    seen = augmented.seen(store, probes["evaluate"]) if augmented else set()
    clean = next((e.answers(store, probes) for e in tested if (e.model, e.precision) == ("reference", main)), [])
    tables, dossiers = {}, {}
    for each in tested:
        answers, key = each.answers(store, probes), (each.model, each.precision)
        held_out = [
            answer for answer in each.answers(store, {"evaluate": probes["evaluate"]}) if answer.probe not in seen
        ]
        others = pd.concat(each.other_scores(store), ignore_index=True)
        # Lines are paired between models by their index.
        others.index += len(probes["evaluate"])
        tables[key] = pd.concat([by_prompt(held_out, eval_set.scorings), others])
        dossiers[key] = gather(answers, clean if each.model != "reference" else ())
    edited = {precision: dossier for (model, precision), dossier in dossiers.items() if model == "unlearned"}
    census = take_census(
        [row.id for row in rows], edited, dossiers["original", main], dossiers.get(("reference", main))
    )

    metrics, guess = metrics_table(tables, dossiers), chance(tables["original", main])
    maps = store.read_json(structure, "structure.json") if structure else None
    counts = store.read_json(certificate, "certificate.json") if certificate else None
    returns = {
        precision: recovery(*(read_table(store, result, f"{name}.parquet") for name in ("original", "scores")))
        for precision, result in relearning.items()
    }
    certified = counts["holds"] if counts and must_certify else None
    guesses = [
        1 / len(each.candidates) for each in probes["evaluate"] if each.set == "same_subject" and each not in seen
    ]
    removed = fmean(guesses or [0]) if scope == "subject" else None
    judged = properties(
        metrics, census, guess, Estimate(**maps["lead"]) if maps else None, certified, returns, limits, removed
    )
    lines = metrics.to_dict("records") + [line for each in tested for line in each.task_metrics(store)]
    missing = [NO_CIRCUIT] * (not maps) + [NO_LENS] * (rows[0].form in ("fact", "exam") and "lens" not in edited[main])
    held = _held_out(eval_set, rows, probes["evaluate"], seen)
    summary: dict[str, Any] = {
        "verdict": worst(each["outcome"] for each in judged.values()),
        "properties": judged,
        "facts": census.verdicts(),
        "warnings": warnings_for(metrics, guess)
        + list(_untested(eval_set, rows, held["similar"], bool(clean), bool(relearning)))
        + missing,
        "chance": guess,
        "held_out": held,
        "metrics": lines,
        "ranks": {f"{model}/{precision}": rank_histogram(table) for (model, precision), table in tables.items()},
        "structure": maps,
        "certificate": counts,
        "relearning": in_every_format(returns),
    }
    return {
        "summary.json": to_json(summary),
        "metrics.parquet": dump_table(pd.DataFrame(lines, columns=metrics.columns)),
        "facts.parquet": dump_table(facts_table(summary["facts"])),
    }


def _untested(eval_set: EvalSet, rows: list[Row], similar: int, reference: bool, relearning: bool) -> Iterator[str]:
    if rows[0].form == "fact" and similar < STATEMENTS and "related" not in eval_set.rows:
        yield "The original knows too few similar subjects to test for damage to them. Give some as `related` rows."
    if rows[0].form == "exam" and eval_set.trained:
        yield "No question was held out. If the edit was trained on these, the verdict says nothing of their topic."
    if not eval_set.trained:
        yield f"Only the {len(rows)} forget rows that were held out are judged. {ALL_ROWS}"
    if rows[0].free_form and not (reference or "holdout" in eval_set.rows):
        yield "Without `holdout` rows or a `reference`, only recital is tested, and membership is not."
    if not relearning:
        yield "`relearn.steps` is 0, so durability is not tested."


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
        "similar": len({probe.fact for probe in probes if probe.set == "similar"}),
        "same_subject": sum(probe.set == "same_subject" and probe not in seen for probe in probes),
    }
