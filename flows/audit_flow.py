"""The `audit` flow: `unlearn`'s measurements, of a checkpoint that was edited elsewhere."""

from pathlib import Path

from mansu.assessment import Assessment
from mansu.config import AuditConfig
from mansu.inputs import Inputs
from mansu.preparation import prepare, same_shape
from mansu.run import Finished, Report, Work
from mansu_core.errors import InputError
from mansu_core.weights import compare_files, layout_in
from mansu_tasks.html_report import render_report
from mansu_tasks.job import Job


def audit_work(config: AuditConfig, job: Job, inputs: Inputs) -> Work:
    edited = same_shape(job, config.model, config.revision, config.allow_pickle)
    files = compare_files(job.checkpoint, edited)
    if not (files.changed or files.unmatched):
        raise InputError(f"{config.model} has the same weights as {config.base}, so there is no edit to audit.")
    plan = prepare(config, job, inputs, edited)
    linear = layout_in(edited).linear_weights(range(plan.graph_config["n_layers"]))
    changed = [name for name in linear if name in files.changed]

    def run_steps(folder: Path, finished: Finished) -> Report:
        assessment = Assessment(plan, job, plan.reference, finished, at_subject=True)
        return assessment.conclude(edited, changed, None, False, folder)

    return Work("audit", config.model_dump(mode="json"), run_steps, render_report)
