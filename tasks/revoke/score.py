"""The steps that score candidates and select one."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import pandas as pd

from mansu_core.digests import to_json
from mansu_core.evaluation.evidence import Answer, answers_to
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.table import measure
from mansu_core.finetune.tunable import Adapter, norm
from mansu_core.models.quantized import apply_format
from mansu_core.revoke.answers import answer
from mansu_core.revoke.metrics import beaten, refusal_margin, refusal_rate, secret_auc, skill
from mansu_core.revoke.selector import Score, Selector
from mansu_core.revoke.settings import Requirements, SkillScale
from mansu_tasks.context import Context
from mansu_tasks.finetune import Point, load_questions, tunable_at
from mansu_tasks.payloads import dump_table, read_table
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact, Store

#: Tokens generated beyond the secret's own length.
SPARE_TOKENS = 8


@step("score")
def score_point(ctx: Context, adapter: Adapter, point: Point, split: Artifact) -> Files:
    edit = point.edit(ctx.store)
    tunable, codec = tunable_at(ctx, adapter, point.read(ctx.store, edit))
    table = answer(tunable.model, codec, load_questions(ctx.store, split))
    return {"answers.parquet": dump_table(table), "norm.json": to_json(norm(edit))}


@step("score-merged")
def score_merged(ctx: Context, split: Artifact, precision: str) -> Files:
    """Here the job's model is the merged one, as its files hold it."""
    model, codec = ctx.load()
    apply_format(model, precision)
    return {"answers.parquet": dump_table(answer(model, codec, load_questions(ctx.store, split)))}


@step("probe")
def probe_point(ctx: Context, adapter: Adapter, point: Point, probes: Artifact) -> Files:
    tunable, codec = tunable_at(ctx, adapter, point.read(ctx.store))
    examiner = Examiner(tunable.model, codec, SPARE_TOKENS)
    return {"answers.parquet": dump_table(measure(examiner, load_probes(ctx.store, probes)))}


@step("probe-merged")
def probe_merged(ctx: Context, probes: Artifact, precision: str) -> Files:
    model, codec = ctx.load()
    apply_format(model, precision)
    return {
        "answers.parquet": dump_table(measure(Examiner(model, codec, SPARE_TOKENS), load_probes(ctx.store, probes)))
    }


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


def read_auc(store: Store, ranks: Artifact) -> float:
    return secret_auc(beaten(read_answers(store, ranks))).value


def read_scores(store: Store, behaviours: list[Artifact], reference: Artifact, scale: SkillScale) -> list[Score]:
    before = read_answers(store, reference)

    def read(artifact: Artifact) -> Score:
        table, size = read_answers(store, artifact), store.read_json(artifact, "norm.json")
        metrics = (refusal_margin(table), refusal_rate(table, before), skill(table, before, scale))
        margin, rate, kept = (each.value for each in metrics)
        return Score(margin, rate, kept, size)

    return [read(artifact) for artifact in behaviours]


def make_selector(store: Store, reference: Artifact, required: Requirements) -> Selector:
    return Selector(required, refusal_margin(read_answers(store, reference)).value)


@step("select")
def select(
    ctx: Context,
    behaviours: list[Artifact],
    ranks: list[Artifact | None],
    reference: Artifact,
    required: Requirements,
    scale: SkillScale,
) -> Files:
    """All from validation: each candidate's refusals and skill, its secrets' ranks if measured, and θ_AMS's."""
    store = ctx.store
    selector = make_selector(store, reference, required)
    scores = [
        replace(score, secret_auc=read_auc(store, measured)) if measured else score
        for score, measured in zip(read_scores(store, behaviours, reference, scale), ranks, strict=True)
    ]
    candidates = [
        {**asdict(score), "objective": selector.objective(score), "shortfalls": selector.shortfalls(score)}
        for score in scores
    ]
    selection = {"best": selector.best(scores), "candidates": candidates, "reference_margin": selector.reference_margin}
    return {"selection.json": to_json(selection)}
