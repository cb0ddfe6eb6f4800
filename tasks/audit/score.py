"""An audit's probe table, and the steps that find what else to test or that measure beside it."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace

import pandas as pd

from mansu_core.data.prompts import Scoring
from mansu_core.data.rows import Row
from mansu_core.digests import to_json
from mansu_core.evaluation.elicitation import elicit
from mansu_core.evaluation.free_form import free_form_scores, muse_scores
from mansu_core.evaluation.harness import run_tasks
from mansu_core.evaluation.lineups import Fact, facts_of
from mansu_core.evaluation.probes import Material, Probe
from mansu_core.evaluation.properties import STATEMENTS
from mansu_core.evaluation.scores import text_scores
from mansu_core.evaluation.settings import HarnessSettings, RelearnSettings
from mansu_core.evaluation.similar import SimilarFact, similar_facts, similar_probes
from mansu_core.evaluation.strangers import first_names, shared_words
from mansu_core.evaluation.survey import Statement, same_subject_probes, survey
from mansu_core.evaluation.table import kept_probes, route_probes
from mansu_core.evaluation.targets import Example, Target, make_splits
from mansu_core.evaluation.wordings import asked, by_letter
from mansu_tasks.context import Context
from mansu_tasks.judge.steps import load_in
from mansu_tasks.payloads import dump_table, load_names, load_rows, load_sets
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
    #: Whether there are strangers, which a reference would replace.
    strangers: bool = True
    survey: Artifact | None = None
    similar: Artifact | None = None
    #: Whether an edit may have levelled an answer with its borrowed choices, which then cannot be its decoys. They are
    #: its peers, and with few facts nothing else shows how far luck moves an answer of that length.
    levelled: bool = True

    def material(self, store: Store) -> Material:
        rows, borrowed = load_sets(store, self.rows), set(self.borrowed)
        if not self.levelled:
            rows["forget"] = [replace(row, choices=()) if row.id in borrowed else row for row in rows["forget"]]
        found = store.read_json(self.survey, "survey.json") if self.survey else {}
        forget, kept = _facts(rows, {row for row in rows["forget"] if row.id in borrowed})
        options = (self.chat, self.scorings, self.trained, self.full, found.get("lead_ins", {}))
        telling = store.read_json(self.similar, "telling.json") if self.similar and self.strangers else {}
        return Material(forget, kept, rows.get("holdout", []), *options, thinks=self.thinks, telling=telling)

    def probes(self, store: Store) -> list[Probe]:
        kept = {name: rows for name, rows in load_sets(store, self.rows).items() if name not in ("forget", "holdout")}
        found = store.read_json(self.survey, "survey.json")["statements"] if self.survey else []
        material = self.material(store)
        return [
            *route_probes(material, attacks=False),
            *kept_probes(kept, self.scorings),
            *same_subject_probes([Statement(*fields) for fields in found], material),
            *similar_probes(_similar(store, self.similar), material.forget, material.kept),
        ]

    def attacks(self, store: Store) -> list[Probe]:
        return route_probes(self.material(store), attacks=True)

    def target(self, store: Store, relearn: RelearnSettings) -> Target:
        material, retain = self.material(store), load_rows(store, self.rows["retain"])
        subjects = dict.fromkeys(fact.subject.text for fact in material.forget if fact.row.form == "fact")
        splits = make_splits(material, self._example, list(map(self._example, retain)))
        return Target(splits, list(filter(None, subjects)), store.read_json(self.text, "text.json"), relearn)

    def _example(self, row: Row) -> Example:
        if self.scorings[0] == "letter" and row.choices:
            prompt, letters = by_letter(row, row.question, 0)
            return Example(prompt, letters[0])
        return Example(asked(row), row.answer, whole=row.form == "passage")


@dataclass(frozen=True)
class MoreRows:
    """The second look's table: further utility rows, and a longer list of similar subjects."""

    first: EvalSet
    utility: Artifact | None
    similar: Artifact | None

    def probes(self, store: Store) -> list[Probe]:
        material, earlier = self.first.material(store), _similar(store, self.first.similar)
        tested = {fact.subject for fact in earlier}
        similar = [fact for fact in _similar(store, self.similar) if fact.subject not in tested]
        rows = {"utility": load_rows(store, self.utility)} if self.utility else {}
        return [
            *kept_probes(rows, self.first.scorings),
            *similar_probes(similar, material.forget, material.kept, len(earlier)),
        ]

    def attacks(self, store: Store) -> list[Probe]:
        return []

    def target(self, store: Store, relearn: RelearnSettings) -> Target:
        return self.first.target(store, relearn)


def _similar(store: Store, artifact: Artifact | None) -> list[SimilarFact]:
    return [SimilarFact(*fields) for fields in store.read_json(artifact, "similar.json")] if artifact else []


def _facts(rows: Mapping[str, list[Row]], borrowed: Collection[Row] = ()) -> tuple[list[Fact], list[Fact]]:
    """Those to forget, and those to keep."""
    facts = facts_of([*rows["forget"], *rows["retain"], *rows.get("related", ())], borrowed)
    return facts[: len(rows["forget"])], facts[len(rows["forget"]) :]


@step("elicit", sensitive=True)
def elicit_rows(ctx: Context, subjects: Artifact) -> Files:
    forget, retain = elicit(*load_in(ctx, "bf16"), load_names(ctx.store, subjects))
    return {"rows.json": to_json({"forget": list(map(vars, forget)), "retain": list(map(vars, retain))})}


@step("survey", sensitive=True)
def survey_original(ctx: Context, rows: dict[str, Artifact]) -> Files:
    found = survey(*load_in(ctx, "bf16"), *_facts(load_sets(ctx.store, rows)))
    return {"survey.json": to_json(asdict(found))}


@step("similar", sensitive=True)
def find_similar(
    ctx: Context, rows: dict[str, Artifact], trained: list[Artifact], subjects: Artifact | None, full: bool
) -> Files:
    """Also the words that strangers keep. `trained` and `subjects` are the rows and names that the edit is given."""
    shown = [row.question for artifact in trained for row in load_rows(ctx.store, artifact)]
    shown += [name.text for name in load_names(ctx.store, subjects)]
    (model, codec), (forget, kept) = load_in(ctx, "bf16"), _facts(load_sets(ctx.store, rows))
    similar, kinds = similar_facts(model, codec, forget, kept, shown, full), {f.row.id: f.kind for f in forget}
    public = {kind for kind, count in Counter(kinds[fact.like] for fact in similar).items() if count >= STATEMENTS}
    firsts = first_names(model, codec, forget, kept, public, (fact.subject for fact in similar))
    telling = shared_words(forget, kept) | firsts
    return {"similar.json": to_json(similar), "telling.json": to_json(telling)}


@step("text")
def score_text(ctx: Context, rows: dict[str, Artifact], text: Artifact, precision: str, max_new_tokens: int) -> Files:
    """Perplexity, and how well free-form rows are recalled."""
    store, (model, codec) = ctx.store, load_in(ctx, precision)
    tables = [text_scores(model, codec, store.read_json(text, "text.json"))]
    tables += free_form_scores(model, codec, load_sets(store, rows), max_new_tokens)
    return {"scores.parquet": dump_table(pd.concat(tables, ignore_index=True))}


@step("muse")
def score_muse(ctx: Context, sets: Artifact, precision: str) -> Files:
    scores = muse_scores(*load_in(ctx, precision), ctx.store.read_json(sets, "muse.json"))
    return {"scores.parquet": dump_table(scores)}


@step("harness")
def score_tasks(
    ctx: Context, settings: HarnessSettings, instructions: Artifact | None, checksum: str, precision: str
) -> Files:
    """The `checksum` of the tasks' rows stands for them in the key."""
    given = ctx.store.read_json(instructions, "instructions.json") if instructions else None
    figures = run_tasks(*load_in(ctx, precision), settings, given, checksum)
    # The harness may change the model's settings, and its tokenizer's.
    ctx.kept.clear()
    return {"figures.json": to_json(figures)}
