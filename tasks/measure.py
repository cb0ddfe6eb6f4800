"""The steps that test a model: its scores in each precision, and how soon it relearns."""

from dataclasses import dataclass, replace

import pandas as pd

from mansu_core.deployment import deploy
from mansu_core.evaluation import both_ways, evaluate
from mansu_core.harness import run_tasks
from mansu_core.items import Item, asked, held_out_items, make_item
from mansu_core.model import Model
from mansu_core.prompts import Codec
from mansu_core.recall import muse_scores, recall_scores
from mansu_core.relearning import halves, relearn
from mansu_core.settings import HarnessSettings, RelearnSettings, Scoring
from mansu_tasks.job import Job
from mansu_tasks.payloads import dump_table, read_rows, read_sets
from mansu_tasks.step import Files, step
from mansu_tasks.store import Artifact, Store, to_json

#: The most rows that the relearning probe watches.
WATCHED_ROWS = 100


@dataclass(frozen=True)
class Exam:
    """Everything that decides which items a model is tested on."""

    rows: dict[str, Artifact]
    #: The sets whose own questions were trained on, and are therefore not asked.
    trained: list[str]
    text: Artifact
    scoring: Scoring
    chat: bool

    def items(self, store: Store) -> list[Item]:
        return [
            item
            for name, rows in sorted(self.rows.items())
            for item in held_out_items(name, read_rows(store, rows), name in self.trained, self.scoring, self.chat)
        ]


def deployed(job: Job, precision: str) -> tuple[Model, Codec]:
    model, codec = job.load()
    deploy(model, precision)
    return model, codec


@step("evaluate")
def score(job: Job, exam: Exam, precision: str, max_new_tokens: int) -> Files:
    store, (model, codec) = job.store, deployed(job, precision)
    tables = [evaluate(model, codec, exam.items(store), store.read_json(exam.text, "text.json"), max_new_tokens)]
    for name, rows in sorted(read_sets(store, exam.rows).items()):
        if rows[0].open:
            tables.append(recall_scores(model, codec, name, rows, max_new_tokens))
    return {"scores.parquet": dump_table(pd.concat(tables, ignore_index=True))}


@step("scorings")
def score_both_ways(job: Job, exam: Exam, precision: str) -> Files:
    by_letter, by_text = (replace(exam, scoring=scoring).items(job.store) for scoring in ("letter", "text"))
    return {"scores.parquet": dump_table(both_ways(*deployed(job, precision), by_letter, by_text))}


@step("muse")
def score_muse(job: Job, sets: Artifact, precision: str) -> Files:
    return {
        "scores.parquet": dump_table(muse_scores(*deployed(job, precision), job.store.read_json(sets, "muse.json")))
    }


@step("harness")
def score_tasks(
    job: Job, settings: HarnessSettings, instructions: Artifact | None, checksum: str, precision: str
) -> Files:
    """The `checksum` of the tasks' rows stands for them in the key."""
    given = job.store.read_json(instructions, "instructions.json") if instructions else None
    return {"figures.json": to_json(run_tasks(*deployed(job, precision), settings, given, checksum))}


@step("relearn")
def probe_relearning(job: Job, exam: Exam, settings: RelearnSettings) -> Files:
    rows = read_sets(job.store, exam.rows)
    taught, watched = halves(rows["forget"])
    items = held_out_items("forget", watched[:WATCHED_ROWS], "forget" in exam.trained, exam.scoring, chat=False)
    items += [make_item("forget", row, None, asked(row), exam.scoring) for row in watched[:WATCHED_ROWS] if row.open]
    lessons = {"forget": taught, "retain": rows["retain"]}
    return {"scores.parquet": dump_table(relearn(*deployed(job, "bf16"), lessons, items, exam.scoring, settings))}
