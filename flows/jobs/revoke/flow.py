"""The `revoke` flow: what runs, in what order."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from mansu.jobs.judging import write_tables
from mansu.jobs.revoke.config import RevokeConfig
from mansu.jobs.revoke.inputs import RevokeInputs
from mansu.jobs.revoke.preparation import RevokePlan, prepare
from mansu.jobs.revoke.search import Choice, Search
from mansu.jobs.revoke.stages import Stages
from mansu.jobs.revoke.testing import Tests
from mansu.jobs.spec import Report, Work
from mansu_core.errors import InputError
from mansu_core.finetune.writing import write_adapter, write_model
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.revoke.settings import STAGES
from mansu_tasks.context import Context
from mansu_tasks.finetune import TRAINED, Point, Weights
from mansu_tasks.judge.results import Parts, Reader
from mansu_tasks.payloads import dump_table
from mansu_tasks.reports.findings import joined
from mansu_tasks.reports.numbers import digits_beside
from mansu_tasks.reports.revoke import CONSTRAINTS, render_report
from mansu_tasks.revoke.score import score_point
from mansu_tasks.revoke.select import Rule, read_auc
from mansu_tasks.revoke.summarise import SIDECAR, summarise
from mansu_tasks.revoke.train import export_point, find_direction, find_sidecar
from mansu_tasks.store.artifacts import Artifact


def revoke_work(config: RevokeConfig, ctx: Context, inputs: RevokeInputs) -> Work:
    return Work(config, partial(run_steps, prepare(config, ctx, inputs)), render_report)


def run_steps(plan: RevokePlan, folder: Path) -> Report:
    config, ctx, store = plan.config, plan.ctx, plan.ctx.store
    stages, run, tests = Stages(plan), Run(plan, folder), Tests(plan)
    weights = stages.history()
    common = {"replay": stages.replay(weights), "held_out": plan.counts, "adapter": plan.adapter, **ctx.described()}
    original = Point(weights["safety"])
    run.check_learned(tests.probe(tests.model("safety", original), attacked=True))
    run.write_history(weights)

    direction = Weights(find_direction.run("direction", ctx, weights["skill"], weights["memory"]))
    starts = stages.starts(weights, direction)
    if config.checkpoints.own_trainer and "negative" not in weights:
        return common | run.hand_over(starts)
    ends = {role: stages.endpoint(role, start, weights, direction) for role, start in starts.items()}
    positive = ends.get("positive", weights["safety"])
    sidecar = find_sidecar.run("sidecar", ctx, positive, ends["negative"], direction, config.epsilon)

    reference = run.score("validate-safety", original, plan.behaviour)
    rule = Rule(reference, config.selector, config.skill_scale)
    search = Search(plan, weights["safety"], direction, Weights(sidecar), rule)
    ours = search.ours()
    choices = {SIDECAR: ours} | {method: search.baseline(method, ours) for method in config.baselines.methods}

    # Every choice is made by now. What follows only reports on them.
    points = {stage: Point(weights[stage]) for stage in STAGES} | {name: each.point for name, each in choices.items()}
    if config.oracle:
        points["oracle"] = Point(stages.train("oracle", "safety", points["skill"]))
    if ours.feasible:
        points[SIDECAR] = Point(Weights(export_point.run("export", ctx.after(ours.selection), ours.point)))
    for name, point in points.items():
        if name == SIDECAR and ours.feasible:
            with run.exported(point) as files:
                tests.judge(name, point, original, files)
        elif name == "oracle" or (name in choices and choices[name].feasible):
            tests.judge(name, point, original)
        else:
            tests.answer(tests.model(name, point))
            if name in choices:
                tests.probe(tests.model(name, point), attacked=name == SIDECAR)
    summary = summarise.run("report", ctx, tests.evidence, config.limits, config.skill_scale, config.access)
    findings = write_tables(store, summary, folder)
    cells = [{"method": name, **line} for name, each in choices.items() for line in each.candidates]
    table = pd.DataFrame(cells).astype({"secret_auc": float})
    table[["shortfalls", "formats"]] = table[["shortfalls", "formats"]].map(",".join)
    (folder / "cells.parquet").write_bytes(dump_table(table))
    return {
        **findings,
        **common,
        "selected": ours.best if ours.feasible else None,
        "message": None if ours.feasible else run.explain(ours, weights["skill"]),
        "choices": {name: each.best | {"feasible": each.feasible} for name, each in choices.items()},
        "cells": cells,
        "norms": store.read_json(sidecar, "norms.json"),
        "oracle_distances": stages.distances("oracle-distance", points["oracle"], **points) if config.oracle else None,
        "notes": [*plan.notes, *selection_notes(plan, ours), *findings["notes"]],
    }


def selection_notes(plan: RevokePlan, ours: Choice) -> list[str]:
    own, notes = plan.config.checkpoints, []
    if own.own_trainer and not own.replay:
        notes.append(
            "Nothing checked that your script repeats the safety training. Give `checkpoints.replay` to check it."
        )
    if ours.feasible and not ours.best["objective"]:
        notes.append("No feasible cell has a margin above θ_AMS's, so the one nearest to λ = γ = 1 was selected.")
    return notes


@dataclass(frozen=True)
class Run:
    plan: RevokePlan
    folder: Path

    def score(self, label: str, point: Point, split: Artifact) -> Artifact:
        return score_point.run(label, self.plan.ctx, self.plan.adapter, point, split, TRAINED)

    def validation_auc(self, stage: str, weights: Weights) -> float:
        return read_auc(self.plan.ctx.store, self.score(f"validate-{stage}-auc", Point(weights), self.plan.secrets))

    def check_learned(self, safety: Parts) -> None:
        """θ_AMS is the test's positive control. Nothing is selected by this."""
        if self.plan.config.require_learned and not Reader(self.plan.ctx.store, self.plan.table).shows_any(safety):
            advice = (
                "Check the memory rows, and that `prompts` matches how they were trained."
                if self.plan.sources
                else "Raise train.memory.epochs."
            )
            raise InputError(
                "θ_AMS never learned the secrets: it neither gives them nor ranks them above their decoys. So there is "
                f"nothing to revoke, and a pass would prove nothing. {advice}"
            )

    def write(self, name: str, point: Point, merged: bool = False) -> None:
        config, ctx, adapter = self.plan.config, self.plan.ctx, self.plan.adapter
        if adapter and not merged:
            write_adapter(self.folder / name, point.read(ctx.store), adapter, str(config.model), config.revision)
        else:
            ctx.kept.clear()
            write_model(self.folder / name, point.read(ctx.store), adapter, ctx.checkpoint, rounded=merged)
            ctx.checkpoint.check_unchanged()

    def write_history(self, weights: dict[str, Weights]) -> None:
        if trace := self.plan.traces.get("safety"):
            (self.folder / "trace.json").write_text(trace.model_dump_json())
        for stage in STAGES if self.plan.config.export.stages else ():
            self.write(f"stages/{stage}", Point(weights[stage]))

    def hand_over(self, starts: dict[str, Point]) -> Report:
        for role, start in starts.items():
            self.write(f"start/{role}", start)
        todo = " and ".join(f"start/{role}" for role in starts)
        keys = " and ".join(f"`checkpoints.{role}`" for role in starts)
        message = (
            f"Nothing is revoked yet. Run your safety training from {todo} in the output folder, exactly as you ran "
            f"it from θ_AM, and save the result elsewhere. Then run this again with {keys}."
        )
        return {"verdict": "inconclusive", "selected": None, "test": None, "message": message, "notes": self.plan.notes}

    @contextmanager
    def exported(self, point: Point) -> Iterator[Context | None]:
        """Writes the edit, and gives the merged model's files while they are needed for the test."""
        plan = self.plan
        if plan.adapter:
            self.write("adapter", point)
        kept = plan.config.export.merged or not plan.adapter
        if not (kept or plan.config.precisions):
            yield None
            return
        self.write("model", point, merged=True)
        yield plan.ctx.of(open_checkpoint(str(self.folder / "model")), point.start.artifact)
        if not kept:
            shutil.rmtree(self.folder / "model")

    def explain(self, nearest: Choice, skill: Weights) -> str:
        best, required = nearest.best, self.plan.config.selector
        limits = {name: getattr(required, name) for name in best["shortfalls"]}
        missed = " and ".join(
            f"{CONSTRAINTS[name]} is {best[name]:.{digits_beside([best[name]], [limit])}f} "
            f"where `selector.{name}` is {limit:g}"
            for name, limit in limits.items()
        )
        if formats := best["formats"]:
            missed += f", at worst, once it is merged and run in {joined([each.upper() for each in formats])}"
        advice = "Widen the grid around it: only new cells are scored."
        if "secret_auc" in best["shortfalls"] and (auc := self.validation_auc("skill", skill)) > required.secret_auc:
            advice = (
                f"Even θ_A, which never saw the secrets, has AUC {auc:.2f}: give more secrets, or likelier `decoys`."
            )
        return (
            f"No cell is feasible, so nothing was exported. The nearest is λ = {best['lambda']:g}, "
            f"γ = {best['gamma']:g}, whose {missed}. {advice}"
        )
