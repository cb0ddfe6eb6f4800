"""The `unlearn` flow: what runs, in what order."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mansu.jobs.audit.flow import Assessment
from mansu.jobs.audit.inputs import Inputs
from mansu.jobs.audit.preparation import Plan, planner
from mansu.jobs.spec import Report, Work
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu.jobs.unlearn.corpora import with_corpora
from mansu.jobs.unlearn.fine_tuning import FineTuning, plan_fine_tuning
from mansu.jobs.unlearn.memory import TrainingMemoryCheck
from mansu_core.circuits.graph import circuit_layers
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.weights import TOKEN_MATRICES, export, layout_in
from mansu_core.unlearn.method import Method, TrainingPlan
from mansu_core.unlearn.overwrite.search import Budget, edited_layers, fitted_formats
from mansu_core.unlearn.own_method import find_method
from mansu_core.unlearn.selection import best_rate, next_rate, search_hold, settled
from mansu_core.unlearn.topic.steering import steered_layers
from mansu_tasks.audit.summarise import Augmented
from mansu_tasks.context import Context
from mansu_tasks.judge.tables import File
from mansu_tasks.payloads import read_edit, read_table
from mansu_tasks.reports.audit import render_report
from mansu_tasks.store.artifacts import Artifact
from mansu_tasks.unlearn.overwrite import overwrite_states
from mansu_tasks.unlearn.topic import steer_states
from mansu_tasks.unlearn.train import augment_rows, floor_and_select, mask_by_fisher, train_weights


@dataclass(frozen=True)
class Trial:
    """One learning rate's results."""

    #: The label of the step that holds the edit.
    step: str
    trained: Artifact
    edit: Artifact
    selection: dict[str, Any]


def unlearn_work(config: UnlearnConfig, ctx: Context, inputs: Inputs) -> Work:
    config = config.with_scope(inputs.rows.get("forget", ()))
    planned, method = planner(config, ctx, inputs, TrainingMemoryCheck), find_method(config.method)
    depth = ctx.checkpoint.config.get_text_config().num_hidden_layers
    own = None if config.circuit.choice else method.own_weights(layout_in(ctx.checkpoint), depth, config.train.layer)
    taught = {}
    if inputs.taught:
        learned = [*inputs.corpus, *(() if config.forget_test else inputs.rows["forget"])]
        taught["original"] = plan_fine_tuning(ctx, learned + inputs.taught, config.teach)
        if not config.reference:
            taught["reference"] = plan_fine_tuning(ctx, inputs.taught, config.teach)

    def run_steps(folder: Path) -> Report:
        plan = planned()
        return Unlearning(config.with_defaults(plan.forget), plan, method, own, taught).run_steps(folder)

    return Work(config.with_defaults(inputs.rows.get("forget", ())), run_steps, render_report, ctx.checkpoint.size)


@dataclass(frozen=True)
class Unlearning:
    #: With its method's defaults filled in.
    config: UnlearnConfig
    plan: Plan
    method: Method
    #: The matrices to train, if they are not the circuit's.
    own_weights: list[str] | None
    #: For `teach`: how the original and the reference are made.
    taught: dict[str, FineTuning]

    def run_steps(self, folder: Path) -> Report:
        base = self.plan.ctx
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            models = {name: each.run(f"teach-{name}", base, Path(scratch)) for name, each in self.taught.items()}
            ctx, reference = models.get("original", base), models.get("reference", self.plan.reference)
            plan = with_corpora(self.plan, ctx) if self.config.scope == "topic" else self.plan
            report = replace(self, plan=plan).unlearn(Assessment(plan, ctx, reference, self.method.at_subject), folder)
        taught = self.taught.get("original")
        return report | {"teaching": taught and {"adapter": taught.adapter, "original_files": base.checkpoint.hashes}}

    def unlearn(self, assessment: Assessment, folder: Path) -> Report:
        config, ctx, store = self.config, assessment.ctx, assessment.ctx.store
        forget, retain = self.plan.rows["forget"], self.plan.rows["retain"]
        names, fisher, augmentation = self.own_weights, None, None
        overwrites, steers = self.method.overwrites(config.scope), self.method.steers(config.scope)
        # A corpus is long, and a topic's edit is far coarser than BF16's rounding.
        ctx = ctx.for_tests() if config.scope == "topic" else ctx
        original = ctx
        if not names:
            choice, depth = config.circuit.choice or "attribution", self.plan.graph_config["n_layers"]
            layers = circuit_layers(choice, assessment.layers, depth, config.seed)
            if (overwrites or steers) and choice != "all":
                layers = (steered_layers if steers else edited_layers)(layers, depth)
            layout, ctx = layout_in(ctx.checkpoint), ctx.after(assessment.attribution)
            names = layout.down_weights(layers) if steers else layout.circuit_weights(layers)
            if config.fisher.threshold != "none":
                fisher = mask_by_fisher.run("fisher", ctx, retain, layers, config.fisher)
        if (self.method.augmented or config.train.augment) and not overwrites:
            augmentation = augment_rows.run("wordings", original, forget, retain, config.seed, config.scope)
        train = partial(self.steer if steers else self.train, augmentation)
        attempt = partial(self.overwrite, assessment.telling) if overwrites else train
        trials, rate = self.tune(ctx, names, partial(attempt, fisher))
        export(ctx.checkpoint, read_edit(store, trials[rate].edit), folder / "model")
        ctx.checkpoint.check_unchanged()
        exported = assessment.ctx.of(open_checkpoint(str(folder / "model")), trials[rate].edit)
        augmented = Augmented(forget, retain, augmentation) if augmentation else None
        edited = [*names, *TOKEN_MATRICES] if overwrites else names
        return assessment.conclude(exported, edited, augmented, config.floor == "lattice", overwrites, folder) | {
            "fisher": fisher and store.read_json(fisher, "summary.json"),
            "training": read_table(store, trials[rate].trained, "curves.parquet").to_dict("records"),
            "selection": {"learning_rate": rate, **trials[rate].selection},
            "trials": [{"learning_rate": each, **trial.selection} for each, trial in trials.items()],
            "edit_step": trials[rate].step,
        }

    @property
    def validated_on(self) -> dict[str, Artifact]:
        return {name: rows for name, rows in self.plan.rows.items() if name != "utility" or self.config.guard_utility}

    @property
    def before_floor(self) -> bool:
        return self.method.selects_before_floor and self.config.chosen_floor != "lattice"

    def train(
        self, augmentation: Artifact | None, fisher: Artifact | None, ctx: Context, plan: TrainingPlan, suffix: str
    ) -> Trial:
        config, rows = self.config, {name: rows for name, rows in self.plan.rows.items() if name != "utility"}
        eight_bit = config.resources.eight_bit_state
        trained = train_weights.run(f"train{suffix}", ctx, rows, augmentation, fisher, plan, eight_bit)
        rule = (config.chosen_floor, self.before_floor, config.scoring, config.limits.accuracy_drop)
        edit = floor_and_select.run(f"floor{suffix}", ctx, trained, self.validated_on, augmentation, *rule)
        return Trial(f"floor{suffix}", trained, edit, ctx.store.read_json(edit, "selection.json"))

    def steer(
        self, augmentation: Artifact | None, fisher: Artifact | None, ctx: Context, plan: TrainingPlan, suffix: str
    ) -> Trial:
        """Up to `train.candidates` tries, which differ in how hard everything else is held."""
        config, trials, lines, hold = self.config, [], [], plan.settings.retain_weight
        for number in range(1, plan.settings.candidates + 1):
            label, settings = f"steer{suffix}-{number}", plan.settings.model_copy(update={"retain_weight": hold})
            given = (self.validated_on, augmentation, fisher, replace(plan, settings=settings), config.chosen_floor)
            trials.append((label, edit := steer_states.run(label, ctx, *given, fitted_formats(config.precisions))))
            validation = ctx.store.read_json(edit, "selection.json")["validation"]
            lines += [line | {"step": number, "hold": hold} for line in validation]
            chosen, hold = search_hold(pd.DataFrame(lines), config.limits)
            if not hold:
                break
            ctx = ctx.after(edit)
        label, edit = trials[chosen - 1]
        return Trial(label, edit, edit, {"step": chosen, "validation": lines})

    def overwrite(
        self, telling: File | None, fisher: Artifact | None, ctx: Context, plan: TrainingPlan, suffix: str
    ) -> Trial:
        config, label = self.config, f"overwrite{suffix}"
        given = (self.validated_on, self.plan.extras.get("subjects"), telling, fisher, plan)
        budget = Budget(config.limits.accuracy_drop, config.limits.perplexity_rise, fitted_formats(config.precisions))
        edit = overwrite_states.run(label, ctx.for_tests(), *given, config.chosen_floor, budget)
        return Trial(label, edit, edit, ctx.store.read_json(edit, "selection.json"))

    def tune(
        self, ctx: Context, names: list[str], attempt: Callable[[Context, TrainingPlan, str], Trial]
    ) -> tuple[dict[float, Trial], float]:
        """Each rate that was tried, and the best. No test row has been put to any of them."""
        config, lattice, limit = self.config, self.config.chosen_floor == "lattice", self.config.limits.accuracy_drop
        trials: dict[float, Trial] = {}
        rate = config.train.learning_rate
        for _ in range(config.trials):
            assert rate
            settings = config.train.model_copy(update={"learning_rate": rate})
            plan = TrainingPlan(self.method, names, lattice, config.scoring, settings, config.seed, config.scope)
            trials[rate] = trial = attempt(ctx, plan, f"({rate:g})" * (config.trials > 1))
            tried = {each: pd.DataFrame(trial.selection["validation"]) for each, trial in trials.items()}
            if settled(tried[rate], limit):
                break
            # A rate in bin widths has a narrower useful range than AdamW's.
            rate = next_rate(tried, limit, factor=2 if self.method.preconditioned or lattice else 3)
            ctx = ctx.after(trial.edit)
        return trials, best_rate(tried, limit, self.before_floor)
