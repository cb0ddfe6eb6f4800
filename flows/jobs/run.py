"""What every job's flow does around its steps: choose a device, keep the run's record and write the report."""

from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from prefect import flow
from prefect.exceptions import CancelledRun
from prefect.runtime import flow_run
from transformers.utils import logging as transformers_logging

from mansu.config import JobConfig
from mansu.flow_runs import CANCELLED, cancellable, link_to, post_table, watching
from mansu.jobs.machine import choose_device, dtype_for_tests, memory_of
from mansu.jobs.output import files_in, write_report
from mansu.jobs.spec import JobSpec, Report, StepListener, Work
from mansu.jobs.stored import store_run
from mansu.runtime import command_line
from mansu_core.errors import CancelledError
from mansu_core.models.checkpoint import Checkpoint
from mansu_core.models.settings import Resources
from mansu_core.progress import set_to
from mansu_tasks.context import Context
from mansu_tasks.failures import WithheldError, without_rows
from mansu_tasks.reports.model_card import write_cards
from mansu_tasks.step import listener
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.runs import RunRecord, recorded_run
from mansu_tasks.versions import libraries

REPORT_SCHEMA = 1


def make_context(config: JobConfig, store: Store, checkpoint: Checkpoint, here: bool = True) -> Context:
    """A job that is not run `here` may name a GPU that this machine lacks."""
    transformers_logging.disable_progress_bar()
    resources = getattr(config, "resources", Resources())
    if not here and config.device.startswith("cuda"):
        device, compute_dtype = config.device, config.compute_dtype.replace("auto", "bfloat16")
    else:
        device, compute_dtype = choose_device(config)
    memory = {"memory_gb": (resources.memory_gb or memory_of(device)) if here else resources.memory_gb}
    return Context(
        store,
        checkpoint,
        device,
        compute_dtype,
        system_prompt=config.system_prompt,
        resources=resources.model_copy(update=memory),
        test_dtype=dtype_for_tests(config, device, getattr(checkpoint.config.get_text_config(), "hidden_size", 0)),
    )


def perform(spec: JobSpec, work: Work, folder: Path, record: RunRecord, on_step: StepListener | None = None) -> Report:
    """Inside a Prefect flow. The outputs are written to `folder`."""
    steps: list[dict[str, Any]] = []

    def finished(step: dict[str, Any]) -> None:
        steps.append(step)
        record.update(steps=steps)
        if on_step:
            on_step(step)

    record.update(job=spec.name, config=(config := work.config.model_dump(mode="json")))
    with set_to(listener, finished):
        findings = work.run_steps(folder)
    report = {"schema_version": REPORT_SCHEMA, "verdict": findings["verdict"], "job": spec.name, **findings}
    report |= {"mansu": version("mansu"), "run": record.id, "config": config, "steps": steps}
    report["libraries"] = libraries()
    write_cards(folder, report, spec.folders)
    report["files"] = files_in(folder)
    (folder / "report.html").write_text(work.render(report), encoding="utf-8")
    write_report(folder, report)
    record.update(verdict=report["verdict"])
    post_table(report.get("metrics", []), f"Verdict: {report['verdict']}")
    return report


def run_flow(
    spec: JobSpec, work: Work, store: Store, base: Checkpoint, folder: Path, on_step: StepListener | None
) -> Report:
    listeners_errors: list[Exception] = []

    def listen(step: dict[str, Any]) -> None:
        try:
            if on_step:
                on_step(step)
        except Exception as error:
            listeners_errors.append(error)
            raise

    # The config is the only parameter, for Prefect's UI. It names files and holds nothing from them.
    @flow(name=f"mansu-{spec.name}", version=version("mansu"), persist_result=False)
    @cancellable
    @without_rows
    def job(config: dict[str, Any]) -> Report:
        about = {"flow_run": flow_run.id, "link": link_to(flow_run.id), "command": command_line.get()}
        with recorded_run(store, **about) as record, watching():
            report = perform(spec, work, folder, record, listen)
            store_run(store, record, folder, *spec.base_of(work.config), base)
            return report

    try:
        return cast(Report, job(work.config.model_dump(mode="json")))
    except CancelledRun:
        raise CancelledError(CANCELLED) from None
    except WithheldError as error:
        # What the caller's own listener raised goes back to the caller as it was.
        raise (listeners_errors[0] if listeners_errors else error) from None
