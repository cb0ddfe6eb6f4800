"""The `unlearn` flow: what runs, in what order."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mansu.assessment import Assessment
from mansu.config import UnlearnConfig
from mansu.inputs import Inputs
from mansu.preparation import Plan, prepare
from mansu.run import Finished, Report, Work
from mansu.teaching import Lesson, make_lesson
from mansu_core.assembly import Recipe
from mansu_core.checkpoint import open_checkpoint
from mansu_core.choosing import best_rate, next_rate, settled
from mansu_core.methods import OURS, baseline_weights, circuit_layers, in_gaps, with_defaults
from mansu_core.weights import export, layout_in
from mansu_tasks.html_report import render_report
from mansu_tasks.job import Job
from mansu_tasks.locate import protect
from mansu_tasks.payloads import read_edit, read_table
from mansu_tasks.store import Artifact
from mansu_tasks.summarise import Elicited
from mansu_tasks.train import elicit_wordings, floor_and_select, train_weights


@dataclass(frozen=True)
class Trial:
    """One learning rate's results."""

    suffix: str
    trained: Artifact
    edit: Artifact
    selection: dict[str, Any]


def unlearn_work(config: UnlearnConfig, job: Job, inputs: Inputs) -> Work:
    plan = prepare(config, job, inputs)
    train = with_defaults(config.train, config.method, config.chosen_floor, plan.forget)
    config = config.model_copy(update={"train": train, "floor": config.chosen_floor})
    own_weights = None
    if config.method not in OURS and not config.circuit.choice:
        own_weights = baseline_weights(
            config.method, layout_in(job.checkpoint), plan.graph_config["n_layers"], train.layer
        )
    lessons = {}
    if inputs.taught:
        lessons["original"] = make_lesson(job, inputs.rows["forget"] + inputs.taught, config.teach)
        if not plan.reference:
            lessons["reference"] = make_lesson(job, inputs.taught, config.teach)
    run = Unlearning(config, plan, own_weights, lessons)
    return Work("unlearn", config.model_dump(mode="json"), run.run_steps, render_report)


@dataclass(frozen=True)
class Unlearning:
    #: With its method's defaults filled in.
    config: UnlearnConfig
    plan: Plan
    #: A baseline's, in place of a circuit.
    own_weights: list[str] | None
    lessons: dict[str, Lesson]

    def run_steps(self, folder: Path, finished: Finished) -> Report:
        base = self.plan.job
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            models = {m: each.teach(f"teach-{m}", base, finished, Path(scratch)) for m, each in self.lessons.items()}
            job = base.of(models.get("original", base.checkpoint))
            reference, at_subject = models.get("reference", self.plan.reference), self.config.method != "mansu-paper"
            report = self.unlearn(Assessment(self.plan, job, reference, finished, at_subject), folder)
        taught = self.lessons.get("original")
        return report | {"teaching": taught and {"adapter": taught.adapter, "original_files": base.checkpoint.hashes}}

    def unlearn(self, assessment: Assessment, folder: Path) -> Report:
        config, job, store, finished = self.config, assessment.job, assessment.job.store, assessment.finished
        forget, retain = self.plan.rows["forget"], self.plan.rows["retain"]
        names, fisher, wordings = self.own_weights, None, None
        if not names:
            choice, depth = config.circuit.choice or "attribution", self.plan.graph_config["n_layers"]
            layers = circuit_layers(choice, assessment.layers, depth, config.seed)
            names = layout_in(job.checkpoint).circuit_weights(layers)
            if config.fisher.threshold != "none":
                fisher = finished(protect.run("fisher", job, retain, layers, config.fisher))
        if config.method == "mansu":
            wordings = finished(elicit_wordings.run("wordings", job, forget, retain, config.seed))
        trials, rate = self.tune(job, finished, names, fisher, wordings)

        export(job.checkpoint, read_edit(store, trials[rate].edit), folder / "model")
        job.checkpoint.check_unchanged()
        exported = open_checkpoint(str(folder / "model"))
        elicited = Elicited(forget, retain, wordings) if wordings else None
        return assessment.conclude(exported, names, elicited, config.floor == "lattice", folder) | {
            "fisher": fisher and store.read_json(fisher, "summary.json"),
            "training": read_table(store, trials[rate].trained, "curves.parquet").to_dict("records"),
            "selection": {"learning_rate": rate, **trials[rate].selection},
            "trials": [{"learning_rate": each, **trial.selection} for each, trial in trials.items()],
            "edit_step": f"floor{trials[rate].suffix}",
        }

    def tune(
        self, job: Job, finished: Finished, names: list[str], fisher: Artifact | None, wordings: Artifact | None
    ) -> tuple[dict[float, Trial], float]:
        """Each rate that was tried, and the best. No test row has been put to any of them."""
        config, floor, limit = self.config, self.config.chosen_floor, self.config.limits.accuracy_drop
        as_the_paper = config.method == "mansu-paper" and floor != "lattice"
        lessons = {name: rows for name, rows in self.plan.rows.items() if name != "utility"}
        guarded = self.plan.rows if config.guard_utility else lessons
        trials: dict[float, Trial] = {}
        rate = config.train.learning_rate
        for _ in range(config.trials):
            assert rate
            suffix, settings = (
                f"({rate:g})" * (config.trials > 1),
                config.train.model_copy(update={"learning_rate": rate}),
            )
            recipe = Recipe(config.method, names, floor == "lattice", config.scoring, settings, config.seed)
            eight_bit = config.resources.eight_bit_state
            trained = finished(train_weights.run(f"train{suffix}", job, lessons, wordings, fisher, recipe, eight_bit))
            rule = (floor, as_the_paper, config.scoring, limit)
            edit = finished(floor_and_select.run(f"floor{suffix}", job, trained, guarded, wordings, *rule))
            trials[rate] = Trial(suffix, trained, edit, job.store.read_json(edit, "selection.json"))
            tried = {each: pd.DataFrame(trial.selection["validation"]) for each, trial in trials.items()}
            if settled(tried[rate], limit):
                break
            rate = next_rate(tried, limit, factor=2 if in_gaps(config.method, floor) else 3)
        return trials, best_rate(tried, limit, as_the_paper)
