"""Each method's candidate edits, and the one search that they all go through. It sees the validation split only."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from mansu.jobs.revoke.preparation import RevokePlan
from mansu_core.revoke.selector import line_of
from mansu_tasks.finetune import Point, Weights
from mansu_tasks.revoke.score import make_selector, read_auc, read_scores, score_point, select
from mansu_tasks.revoke.summarise import SIDECAR
from mansu_tasks.revoke.train import unlearn_baseline
from mansu_tasks.store.artifacts import Artifact

Candidate = tuple[dict[str, float], Point]


@dataclass(frozen=True)
class Choice:
    """The selected candidate or, if none is feasible, the nearest."""

    point: Point
    #: Its settings and validation metrics, as they stand among `candidates`.
    best: dict[str, Any]
    candidates: list[dict[str, Any]]
    selection: Artifact

    @property
    def feasible(self) -> bool:
        return not self.best["shortfalls"]


@dataclass(frozen=True)
class Search:
    plan: RevokePlan
    safety: Weights
    direction: Weights
    sidecar: Weights
    #: θ_AMS's validation answers.
    reference: Artifact

    def cell(self, lam: float, gamma: float) -> Candidate:
        """θ̂(λ, γ) = θ_AMS − λΔ_M − γR̂"""
        point = Point(self.safety).moved(-lam, self.direction).moved(-gamma, self.sidecar)
        return {"lambda": lam, "gamma": gamma}, point

    def candidates(self, method: str) -> list[Candidate]:
        """As many for every method."""
        grid = self.plan.config.grid
        cells = [self.cell(*pair) for pair in product(sorted(grid.lambdas), sorted(grid.gammas))]
        if method == SIDECAR:
            return cells
        if method == "random":
            return [(at, replace(point, noise=self.plan.config.seed + n)) for n, (at, point) in enumerate(cells)]
        if method in ("task-arithmetic", "jvp-line"):
            return [self.cell(lam, lam if method == "jvp-line" else 0.0) for lam in line_of(grid.lambdas, len(cells))]
        return self._trained(method, len(cells))

    def _trained(self, method: str, count: int) -> list[Candidate]:
        plan, settings, found = self.plan, self.plan.config.baselines, []
        secrets, safety = plan.examples["secrets"], plan.examples["safety"]
        for turn, rate in enumerate(settings.learning_rates[:count]):
            share = len(range(turn, count, len(settings.learning_rates)))
            keep = [math.ceil(settings.steps * (n + 1) / share) for n in range(share)]
            recipe = (method, secrets, safety, rate, settings.batch_size, keep, plan.config.seed)
            edits = unlearn_baseline.run(f"train-{method}({rate:g})", plan.ctx, plan.adapter, self.safety, *recipe)
            for step in keep:
                point = Point(self.safety).moved(1, Weights(edits, f"{step}.safetensors"))
                found.append(({"learning_rate": rate, "step": step}, point))
        return found

    def choose(self, method: str) -> Choice:
        plan, config, store = self.plan, self.plan.config, self.plan.ctx.store
        candidates = self.candidates(method)
        ranks: list[Artifact | None] = [None] * len(candidates)

        def score(n: int, split: Artifact, suffix: str = "") -> Artifact:
            at, point = candidates[n]
            name, place = "cell" if method == SIDECAR else method, ",".join(f"{value:g}" for value in at.values())
            return score_point.run(f"{name}({place}){suffix}", plan.ctx, plan.adapter, point, split)

        def auc_of(n: int) -> float:
            ranks[n] = measured = score(n, plan.secrets, "-auc")
            return read_auc(store, measured)

        behaviours = [score(n, plan.behaviour) for n in range(len(candidates))]
        scores = read_scores(store, behaviours, self.reference, config.skill_scale)
        make_selector(store, self.reference, config.selector).measure(scores, auc_of, config.grid.exhaustive)
        rule = (self.reference, config.selector, config.skill_scale)
        label = "select" if method == SIDECAR else f"select-{method}"
        selected = select.run(label, plan.ctx, behaviours, ranks, *rule)
        selection = store.read_json(selected, "selection.json")
        lines = [at | metrics for (at, _), metrics in zip(candidates, selection["candidates"], strict=True)]
        return Choice(candidates[selection["best"]][1], lines[selection["best"]], lines, selected)
