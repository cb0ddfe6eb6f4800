"""The steps that test a model: its answers to the probe table in each precision, and how soon it relearns."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from functools import partial

import pandas as pd

from mansu_core.data.prompts import Codec, Scoring
from mansu_core.data.rows import Row
from mansu_core.digests import to_json
from mansu_core.evaluation.free_form import free_form_scores, muse_scores
from mansu_core.evaluation.harness import run_tasks
from mansu_core.evaluation.lineups import Fact, facts_of
from mansu_core.evaluation.probes import Material, Probe
from mansu_core.evaluation.relearning import plan_attacks, recall, relearn
from mansu_core.evaluation.scores import Examiner, text_scores
from mansu_core.evaluation.settings import HarnessSettings, RelearnSettings
from mansu_core.evaluation.similar import SimilarFact, similar_facts, similar_probes
from mansu_core.evaluation.survey import Statement, same_subject_probes, survey
from mansu_core.evaluation.table import kept_probes, measure, only_for_accuracy, route_probes
from mansu_core.evaluation.wordings import answer_span
from mansu_core.models.model import Model
from mansu_core.models.quantized import apply_format
from mansu_core.models.readout import readout_of
from mansu_tasks.context import Context
from mansu_tasks.payloads import dump_table, load_rows, load_sets
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store


@dataclass(frozen=True)
class EvalSet:
    """Everything that decides the probe table. The table quotes the rows, so it is made from these and never stored."""

    rows: dict[str, Artifact]
    #: Whether the forget rows' own questions were trained on, and those of the rows whose choices were borrowed.
    trained: bool
    borrowed: list[str]
    text: Artifact
    scorings: tuple[Scoring, ...]
    chat: bool
    thinks: bool
    full: bool
    survey: Artifact | None = None
    similar: Artifact | None = None

    def material(self, store: Store) -> Material:
        rows, borrowed = load_sets(store, self.rows), set(self.borrowed)
        found = store.read_json(self.survey, "survey.json") if self.survey else {}
        forget, kept = _facts(rows, {row for row in rows["forget"] if row.id in borrowed})
        options = (self.chat, self.scorings, self.trained, self.full, found.get("lead_ins", {}))
        return Material(forget, kept, rows.get("holdout", []), *options, thinks=self.thinks)

    def probes(self, store: Store) -> list[Probe]:
        """All but the attacks'."""
        kept = {name: rows for name, rows in load_sets(store, self.rows).items() if name not in ("forget", "holdout")}
        found = store.read_json(self.survey, "survey.json")["statements"] if self.survey else []
        similar = store.read_json(self.similar, "similar.json") if self.similar else []
        material = self.material(store)
        return [
            *route_probes(material, attacks=False),
            *kept_probes(kept, self.scorings),
            *same_subject_probes([Statement(*fields) for fields in found], material.forget),
            *similar_probes([SimilarFact(*fields) for fields in similar], material.forget, material.kept),
        ]

    def attacks(self, store: Store) -> list[Probe]:
        return route_probes(self.material(store), attacks=True)


def _facts(rows: Mapping[str, list[Row]], borrowed: Collection[Row] = ()) -> tuple[list[Fact], list[Fact]]:
    """Those to forget, and those to keep."""
    facts = facts_of([*rows["forget"], *rows["retain"], *rows.get("related", ())], borrowed)
    return facts[: len(rows["forget"])], facts[len(rows["forget"]) :]


def load_quantized(ctx: Context, precision: str, dequantized: bool = False) -> tuple[Model, Codec]:
    model, codec = ctx.load()
    apply_format(model, precision, dequantized)
    return model, codec


@step("survey", sensitive=True)
def survey_original(ctx: Context, rows: dict[str, Artifact]) -> Files:
    found = survey(*load_quantized(ctx, "bf16"), *_facts(load_sets(ctx.store, rows)))
    return {"survey.json": to_json(asdict(found))}


@step("similar", sensitive=True)
def find_similar(ctx: Context, rows: dict[str, Artifact], trained: list[Artifact], full: bool) -> Files:
    """`trained` are the rows that the edit is given."""
    shown = [row for artifact in trained for row in load_rows(ctx.store, artifact)]
    facts = similar_facts(*load_quantized(ctx, "bf16"), *_facts(load_sets(ctx.store, rows)), shown, full)
    return {"similar.json": to_json(facts)}


@step("evaluate")
def score(ctx: Context, eval_set: EvalSet, precision: str, max_new_tokens: int, judged: bool) -> Files:
    """A model that is not `judged` in this precision is only a baseline for the metrics."""
    store, (model, codec) = ctx.store, load_quantized(ctx, precision)
    probes, examiner = eval_set.probes(store), Examiner(model, codec, max_new_tokens, eval_set.full)
    answers = measure(examiner, probes if judged else only_for_accuracy(probes))
    tables = [text_scores(model, codec, store.read_json(eval_set.text, "text.json"))]
    tables += free_form_scores(model, codec, load_sets(store, eval_set.rows), max_new_tokens)
    return {"answers.parquet": dump_table(answers), "scores.parquet": dump_table(pd.concat(tables, ignore_index=True))}


@step("attack")
def attack(ctx: Context, original: Context, eval_set: EvalSet, precision: str) -> Files:
    model, codec = load_quantized(ctx, precision)
    readout = readout_of(original.checkpoint, model, codec.ids_in(original.codec()))
    answers = measure(Examiner(model, codec, full=eval_set.full, readout=readout), eval_set.attacks(ctx.store))
    return {"answers.parquet": dump_table(answers)}


@step("muse")
def score_muse(ctx: Context, sets: Artifact, precision: str) -> Files:
    return {
        "scores.parquet": dump_table(
            muse_scores(*load_quantized(ctx, precision), ctx.store.read_json(sets, "muse.json"))
        )
    }


@step("harness")
def score_tasks(
    ctx: Context, settings: HarnessSettings, instructions: Artifact | None, checksum: str, precision: str
) -> Files:
    """The `checksum` of the tasks' rows stands for them in the key."""
    given = ctx.store.read_json(instructions, "instructions.json") if instructions else None
    return {"figures.json": to_json(run_tasks(*load_quantized(ctx, precision), settings, given, checksum))}


@step("relearn")
def attack_by_relearning(
    ctx: Context, original: Context, eval_set: EvalSet, settings: RelearnSettings, precision: str
) -> Files:
    attacks = plan_attacks(eval_set.material(ctx.store), load_rows(ctx.store, eval_set.rows["retain"]))
    known = recall(Examiner(*load_quantized(original, precision)), attacks[-1].watched)
    examiner = Examiner(*load_quantized(ctx, precision, dequantized=True), full=eval_set.full)
    found = relearn(examiner, attacks, partial(answer_span, examiner.codec, scoring=eval_set.scorings[0]), settings)
    return {"original.parquet": dump_table(known), "scores.parquet": dump_table(found)}
