"""The `audit` flow: `unlearn`'s measurements, of a checkpoint that was edited elsewhere."""

from pathlib import Path

from mansu.jobs.audit.assessment import Assessment
from mansu.jobs.audit.config import AuditConfig
from mansu.jobs.audit.inputs import Inputs
from mansu.jobs.audit.memory import MemoryCheck
from mansu.jobs.audit.preparation import prepare, same_shape
from mansu.jobs.spec import Report, Work
from mansu_core.errors import InputError
from mansu_core.models.weights import compare_files, layout_in
from mansu_tasks.context import Context
from mansu_tasks.reports.audit import render_report


def audit_work(config: AuditConfig, ctx: Context, inputs: Inputs) -> Work:
    edited = same_shape(ctx, config.model, config.revision, config.allow_pickle)
    files = compare_files(ctx.checkpoint, edited)
    if not (files.changed or files.unmatched):
        raise InputError(f"{config.model} has the same weights as {config.base}, so there is no edit to audit.")
    plan = prepare(config, ctx, inputs, MemoryCheck, edited)
    linear = layout_in(edited).linear_weights(range(plan.graph_config["n_layers"]))
    changed = [name for name in linear if name in files.changed]

    def run_steps(folder: Path) -> Report:
        assessment = Assessment(plan, ctx, plan.reference, at_subject=True)
        return assessment.conclude(ctx.of(edited), changed, None, False, folder)

    return Work(config, run_steps, render_report)
