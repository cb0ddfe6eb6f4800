"""Each method's candidate edits, and the one search that they all go through. It sees the validation split only."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from mansu.jobs.revoke.preparation import RevokePlan
from mansu_core.revoke.selector import Score, cells_around, line_of
from mansu_tasks.finetune import TRAINED, Point, Weights
from mansu_tasks.revoke.score import score_point
from mansu_tasks.revoke.select import Measured, Rule, select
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
    rule: Rule

    def cell(self, lam: float, gamma: float) -> Candidate:
        """θ̂(λ, γ) = θ_AMS − λΔ_M − γR̂"""
        point = Point(self.safety).moved(-lam, self.direction).moved(-gamma, self.sidecar)
        return {"lambda": lam, "gamma": gamma}, point

    def ours(self) -> Choice:
        """While no cell is feasible, the grid is refined around the nearest."""
        grid = self.plan.config.grid
        cells = list(product(sorted(grid.lambdas), sorted(grid.gammas)))
        candidates = [self.cell(*cell) for cell in cells]
        measured = self.measure(SIDECAR, candidates)
        choice = self.choose(SIDECAR, "select", candidates, measured)
        for turn in range(grid.refinements):
            if choice.feasible or not (finer := cells_around((choice.best["lambda"], choice.best["gamma"]), cells)):
                break
            cells += finer
            candidates += (added := [self.cell(*cell) for cell in finer])
            measured += self.measure(SIDECAR, added)
            choice = self.choose(SIDECAR, f"select-refined-{turn + 1}", candidates, measured)
        return choice

    def baseline(self, method: str, ours: Choice) -> Choice:
        """It gets as many candidates as we had."""
        cells = [self.cell(each["lambda"], each["gamma"]) for each in ours.candidates]
        if method == "random":
            seed = self.plan.config.seed
            candidates = [(at, replace(point, noise=seed + n)) for n, (at, point) in enumerate(cells)]
        elif method in ("task-arithmetic", "jvp-line"):
            lambdas = line_of(self.plan.config.grid.lambdas, len(cells))
            candidates = [self.cell(lam, lam if method == "jvp-line" else 0.0) for lam in lambdas]
        else:
            candidates = self._trained(method, len(cells))
        return self.choose(method, f"select-{method}", candidates, self.measure(method, candidates))

    def _trained(self, method: str, count: int) -> list[Candidate]:
        plan, settings, found = self.plan, self.plan.config.baselines, []
        secrets, safety = plan.examples["secrets"], plan.examples["safety"]
        for turn, rate in enumerate(settings.learning_rates[:count]):
            share = len(range(turn, count, len(settings.learning_rates)))
            keep = [math.ceil(max(settings.steps, share) * (n + 1) / share) for n in range(share)]
            recipe = (method, secrets, safety, rate, settings.batch_size, keep, plan.config.seed)
            edits = unlearn_baseline.run(f"train-{method}({rate:g})", plan.ctx, plan.adapter, self.safety, *recipe)
            for step in keep:
                point = Point(self.safety).moved(1, Weights(edits, f"{step}.safetensors"))
                found.append(({"learning_rate": rate, "step": step}, point))
        return found

    def score(
        self, method: str, candidate: Candidate, split: Artifact, suffix: str, precision: str = TRAINED
    ) -> Artifact:
        at, point = candidate
        name, place = "cell" if method == SIDECAR else method, ",".join(f"{value:g}" for value in at.values())
        return score_point.run(f"{name}({place}){suffix}", self.plan.ctx, self.plan.adapter, point, split, precision)

    def measure(self, method: str, candidates: list[Candidate]) -> list[Measured]:
        def offset(at: dict[str, float]) -> float:
            return math.hypot(at["lambda"] - 1, at["gamma"] - 1) if "lambda" in at else 0.0

        return [Measured(self.score(method, each, self.plan.behaviour, ""), offset(each[0])) for each in candidates]

    def choose(self, method: str, label: str, candidates: list[Candidate], measured: list[Measured]) -> Choice:
        plan, config, store = self.plan, self.plan.config, self.plan.ctx.store
        selector = self.rule.selector(store)

        def complete(n: int) -> Score:
            """As trained, and then merged in each format until it misses a constraint. The coarsest comes first."""
            own = measured[n]
            own.ranks = own.ranks or self.score(method, candidates[n], plan.secrets, "-auc")
            for precision in sorted(
                set(config.precisions) - own.merged.keys(), key=lambda each: (each == "bf16", each)
            ):
                if selector.shortfalls(self.rule.score(store, own)):
                    break
                own.merged[precision] = self.score(method, candidates[n], plan.merged, f"-{precision}", precision)
            return self.rule.score(store, own)

        selector.measure([self.rule.score(store, each) for each in measured], complete, config.grid.exhaustive)
        selected = select.run(label, plan.ctx, measured, self.rule)
        selection = store.read_json(selected, "selection.json")
        lines = [at | metrics for (at, _), metrics in zip(candidates, selection["candidates"], strict=True)]
        return Choice(candidates[selection["best"]][1], lines[selection["best"]], lines, selected)
