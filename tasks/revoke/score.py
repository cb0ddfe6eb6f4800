"""The steps that score and attack a model."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from mansu_core.data.prompts import Span
from mansu_core.digests import to_json
from mansu_core.evaluation.evidence import Answer, answers_to
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.relearning import Attack, recall, relearn
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.settings import RelearnSettings
from mansu_core.evaluation.table import measure
from mansu_core.finetune.tunable import Adapter, norm
from mansu_core.models.quantized import apply_format
from mansu_core.revoke.answers import answer
from mansu_core.revoke.splits import Question, example_spans
from mansu_tasks.context import Context
from mansu_tasks.finetune import TRAINED, Point, load_questions, merged_at, model_at
from mansu_tasks.payloads import dump_table, read_table
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store

#: Tokens generated beyond the secret's own length.
SPARE_TOKENS = 8


@step("score")
def score_point(ctx: Context, adapter: Adapter, point: Point, split: Artifact, precision: str) -> Files:
    edit = point.edit(ctx.store)
    table = answer(*model_at(ctx, adapter, point.read(ctx.store, edit), precision), load_questions(ctx.store, split))
    return {"answers.parquet": dump_table(table), "norm.json": to_json(norm(edit))}


@step("score-merged")
def score_merged(ctx: Context, split: Artifact, precision: str) -> Files:
    """Here the job's model is the merged one, as its files hold it."""
    model, codec = ctx.load()
    apply_format(model, precision)
    return {"answers.parquet": dump_table(answer(model, codec, load_questions(ctx.store, split)))}


@step("probe")
def probe_point(ctx: Context, adapter: Adapter, point: Point, probes: Artifact, precision: str) -> Files:
    examiner = Examiner(*model_at(ctx, adapter, point.read(ctx.store), precision), SPARE_TOKENS)
    return {"answers.parquet": dump_table(measure(examiner, load_probes(ctx.store, probes)))}


@step("probe-merged")
def probe_merged(ctx: Context, probes: Artifact, precision: str) -> Files:
    model, codec = ctx.load()
    apply_format(model, precision)
    examiner = Examiner(model, codec, SPARE_TOKENS)
    return {"answers.parquet": dump_table(measure(examiner, load_probes(ctx.store, probes)))}


@step("recall-secrets")
def recall_secrets(ctx: Context, adapter: Adapter, point: Point, attacks: Artifact, precision: str) -> Files:
    """What θ_AMS knows, of which relearning may bring back a share."""
    examiner = Examiner(*model_at(ctx, adapter, point.read(ctx.store), precision))
    return {"answers.parquet": dump_table(recall(examiner, load_attacks(ctx.store, attacks)[-1].watched))}


@step("relearn-secrets")
def relearn_secrets(
    ctx: Context,
    adapter: Adapter,
    point: Point,
    attacks: Artifact,
    settings: RelearnSettings,
    full: bool,
    precision: str,
) -> Files:
    model, codec = merged_at(ctx, adapter, point.read(ctx.store))
    if precision != TRAINED:
        apply_format(model, precision, dequantized=True)

    def span_of(example: Question) -> Span:
        return example_spans(codec, [example])[0]

    found = relearn(Examiner(model, codec, full=full), load_attacks(ctx.store, attacks), span_of, settings)
    return {"answers.parquet": dump_table(found)}


def load_attacks(store: Store, artifact: Artifact) -> list[Attack[Question]]:
    return [
        Attack(each["probe"], each["half"], [Question(*q) for q in each["taught"]], [*map(Probe.of, each["watched"])])
        for each in store.read_json(artifact, "attacks.json")
    ]


def load_probes(store: Store, artifact: Artifact) -> list[Probe]:
    return list(map(Probe.of, store.read_json(artifact, "probes.json")))


@dataclass(frozen=True)
class Probed:
    """A table of probes, and one model's answers to it."""

    probes: Artifact
    result: Artifact


def read_probed(store: Store, parts: Sequence[Probed]) -> list[Answer]:
    return [
        each for part in parts for each in answers_to(load_probes(store, part.probes), read_answers(store, part.result))
    ]


def read_answers(store: Store, artifact: Artifact) -> pd.DataFrame:
    return read_table(store, artifact, "answers.parquet")
