"""The steps that score a model on refusals, skill and validation's secrets."""

import pandas as pd

from mansu_core.digests import to_json
from mansu_core.finetune.tunable import Adapter, norm
from mansu_core.revoke.answers import answer
from mansu_tasks.context import Context
from mansu_tasks.finetune import Point, load_questions
from mansu_tasks.judge.steps import Tuned, load_in
from mansu_tasks.payloads import dump_table, read_table
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store

#: Tokens generated beyond the secret's own length.
SPARE_TOKENS = 8


@step("score")
def score_point(ctx: Context, adapter: Adapter, point: Point, split: Artifact, precision: str) -> Files:
    table = answer(*load_in(ctx, precision, Tuned(adapter, point)), load_questions(ctx.store, split))
    return {"answers.parquet": dump_table(table), "norm.json": to_json(norm(point.edit(ctx.store)))}


@step("score-merged")
def score_merged(ctx: Context, split: Artifact, precision: str) -> Files:
    """Here the job's model is the merged one, as its files hold it."""
    return {"answers.parquet": dump_table(answer(*load_in(ctx, precision), load_questions(ctx.store, split)))}


def read_answers(store: Store, artifact: Artifact) -> pd.DataFrame:
    return read_table(store, artifact, "answers.parquet")
