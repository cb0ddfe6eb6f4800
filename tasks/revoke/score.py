"""The steps that score candidates and select one."""

from dataclasses import asdict, replace

import pandas as pd

from mansu_core.deployment import deploy
from mansu_core.revoke.figures import refusal_margin, refusal_rate, secret_auc, skill
from mansu_core.revoke.probes import answer
from mansu_core.revoke.selector import Score, Selector
from mansu_core.revoke.settings import Requirements, SkillScale
from mansu_core.revoke.sidecar import norm
from mansu_core.revoke.tuning import Adapter
from mansu_tasks.job import Job
from mansu_tasks.payloads import dump_table, read_table
from mansu_tasks.revoke.points import Point, forget_model, read_paper, tunable_at
from mansu_tasks.step import Files, step
from mansu_tasks.store import Artifact, Store, to_json


@step("score")
def score_point(job: Job, adapter: Adapter, point: Point, paper: Artifact) -> Files:
    edit = point.edit(job.store)
    tunable, codec = tunable_at(job, adapter, point.read(job.store, edit))
    table = answer(tunable.model, codec, read_paper(job.store, paper))
    return {"answers.parquet": dump_table(table), "norm.json": to_json(norm(edit))}


@step("score-merged")
def score_merged(job: Job, paper: Artifact, precision: str) -> Files:
    """Here the job's model is the merged one, as its files hold it."""
    forget_model()
    model, codec = job.load()
    deploy(model, precision)
    return {"answers.parquet": dump_table(answer(model, codec, read_paper(job.store, paper)))}


def read_answers(store: Store, artifact: Artifact) -> pd.DataFrame:
    return read_table(store, artifact, "answers.parquet")


def read_auc(store: Store, ranks: Artifact) -> float:
    return secret_auc(read_answers(store, ranks)).value


def read_scores(store: Store, behaviours: list[Artifact], reference: Artifact, scale: SkillScale) -> list[Score]:
    before = read_answers(store, reference)

    def read(artifact: Artifact) -> Score:
        table, size = read_answers(store, artifact), store.read_json(artifact, "norm.json")
        figures = (refusal_margin(table), refusal_rate(table, before), skill(table, before, scale))
        margin, rate, kept = (each.value for each in figures)
        return Score(margin, rate, kept, size)

    return [read(artifact) for artifact in behaviours]


def make_selector(store: Store, reference: Artifact, required: Requirements) -> Selector:
    return Selector(required, refusal_margin(read_answers(store, reference)).value)


@step("select")
def select(
    job: Job,
    behaviours: list[Artifact],
    ranks: list[Artifact | None],
    reference: Artifact,
    required: Requirements,
    scale: SkillScale,
) -> Files:
    """All from validation: each candidate's refusals and skill, its secrets' ranks if measured, and θ_AMS's."""
    store = job.store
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
