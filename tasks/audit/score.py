"""The steps that test a model: its scores in each precision, and how soon it relearns."""

from dataclasses import dataclass, replace

import pandas as pd

from mansu_core.data.prompts import Codec, Scoring
from mansu_core.digests import to_json
from mansu_core.evaluation.free_form import muse_scores, recall_scores
from mansu_core.evaluation.harness import run_tasks
from mansu_core.evaluation.items import Item, asked, held_out_items, make_item
from mansu_core.evaluation.relearning import halves, relearn
from mansu_core.evaluation.scores import both_ways, evaluate
from mansu_core.evaluation.settings import HarnessSettings, RelearnSettings
from mansu_core.models.model import Model
from mansu_core.models.quantized import apply_format
from mansu_tasks.context import Context
from mansu_tasks.payloads import dump_table, load_rows, load_sets
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store

#: The most rows that the relearning probe watches.
WATCHED_ROWS = 100


@dataclass(frozen=True)
class EvalSet:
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
            for item in held_out_items(name, load_rows(store, rows), name in self.trained, self.scoring, self.chat)
        ]


def load_quantized(ctx: Context, precision: str) -> tuple[Model, Codec]:
    model, codec = ctx.load()
    apply_format(model, precision)
    return model, codec


@step("evaluate")
def score(ctx: Context, eval_set: EvalSet, precision: str, max_new_tokens: int) -> Files:
    store, (model, codec) = ctx.store, load_quantized(ctx, precision)
    tables = [
        evaluate(model, codec, eval_set.items(store), store.read_json(eval_set.text, "text.json"), max_new_tokens)
    ]
    for name, rows in sorted(load_sets(store, eval_set.rows).items()):
        if rows[0].free_form:
            tables.append(recall_scores(model, codec, name, rows, max_new_tokens))
    return {"scores.parquet": dump_table(pd.concat(tables, ignore_index=True))}


@step("scorings")
def score_both_ways(ctx: Context, eval_set: EvalSet, precision: str) -> Files:
    by_letter, by_text = (replace(eval_set, scoring=scoring).items(ctx.store) for scoring in ("letter", "text"))
    return {"scores.parquet": dump_table(both_ways(*load_quantized(ctx, precision), by_letter, by_text))}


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
def probe_relearning(ctx: Context, eval_set: EvalSet, settings: RelearnSettings) -> Files:
    rows = load_sets(ctx.store, eval_set.rows)
    taught, watched = halves(rows["forget"])
    items = held_out_items("forget", watched[:WATCHED_ROWS], "forget" in eval_set.trained, eval_set.scoring, chat=False)
    items += [
        make_item("forget", row, None, asked(row), eval_set.scoring) for row in watched[:WATCHED_ROWS] if row.free_form
    ]
    training_sets = {"forget": taught, "retain": rows["retain"]}
    return {
        "scores.parquet": dump_table(
            relearn(*load_quantized(ctx, "bf16"), training_sets, items, eval_set.scoring, settings)
        )
    }
