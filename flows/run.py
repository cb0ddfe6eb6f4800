"""What every job's flow does around its steps: choose a device, keep the run's record and write the report."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.artifacts import create_table_artifact
from prefect.runtime import flow_run
from transformers.utils import logging as transformers_logging

from mansu.config import AssessedConfig, JobConfig
from mansu.jobs import StepListener
from mansu.machine import choose_device, memory_of
from mansu.output import files_in, write_report
from mansu.stored import store_run
from mansu_core.checkpoint import Checkpoint
from mansu_core.settings import Resources
from mansu_tasks.failures import WithheldError, without_rows
from mansu_tasks.job import Job
from mansu_tasks.model_card import write_cards
from mansu_tasks.runs import RunRecord, recorded_run
from mansu_tasks.step import Done
from mansu_tasks.store import Artifact, Store
from mansu_tasks.versions import libraries

REPORT_SCHEMA = 1
Report = dict[str, Any]
#: Notes a step in the report and the run's record, and hands on its result.
Finished = Callable[[Done], Artifact]


@dataclass(frozen=True)
class Work:
    """A job whose inputs are checked and in the store."""

    name: str
    #: As the report shows it, with its defaults filled in.
    config: dict[str, Any]
    run_steps: Callable[[Path, Finished], Report]
    render: Callable[[Report], str]


def make_job(config: JobConfig, store: Store, checkpoint: Checkpoint, here: bool = True) -> Job:
    """A job that is not run `here` may name a GPU that this machine lacks."""
    transformers_logging.disable_progress_bar()
    resources = config.resources if isinstance(config, AssessedConfig) else Resources()
    if not here and config.device.startswith("cuda"):
        device, compute_dtype = config.device, config.compute_dtype.replace("auto", "bfloat16")
    else:
        device, compute_dtype = choose_device(config)
    memory = {"memory_gb": (resources.memory_gb or memory_of(device)) if here else resources.memory_gb}
    return Job(store, checkpoint, device, compute_dtype, resources=resources.model_copy(update=memory))


def perform(work: Work, folder: Path, record: RunRecord, on_step: StepListener | None = None) -> Report:
    """Inside a Prefect flow. The outputs are written to `folder`."""
    steps: list[dict[str, Any]] = []

    def finished(done: Done) -> Artifact:
        steps.append(done.record())
        record.update(steps=steps)
        if on_step:
            on_step(steps[-1])
        return done.artifact

    record.update(job=work.name, config=work.config)
    findings = work.run_steps(folder, finished)
    report = {"schema_version": REPORT_SCHEMA, "verdict": findings["verdict"], "job": work.name, **findings}
    report |= {"mansu": version("mansu"), "run": record.id, "config": work.config, "steps": steps}
    report["libraries"] = libraries()
    write_cards(folder, report)
    report["files"] = files_in(folder)
    (folder / "report.html").write_text(work.render(report), encoding="utf-8")
    write_report(folder, report)
    record.update(verdict=report["verdict"])
    create_table_artifact(report.get("metrics", []), description=f"Verdict: {report['verdict']}")
    return report


def run_flow(work: Work, store: Store, base: Checkpoint, folder: Path, on_step: StepListener | None) -> Report:
    listeners_errors: list[Exception] = []

    def listen(step: dict[str, Any]) -> None:
        try:
            if on_step:
                on_step(step)
        except Exception as error:
            listeners_errors.append(error)
            raise

    # The config is the only parameter, for Prefect's UI. It names files and holds nothing from them.
    @flow(name=f"mansu-{work.name}", version=version("mansu"), persist_result=False)
    @without_rows
    def job(config: dict[str, Any]) -> Report:
        with recorded_run(store, flow_run=flow_run.id) as record:
            report = perform(work, folder, record, listen)
            store_run(store, record, folder, work.config.get("base") or work.config["model"], base)
            return report

    try:
        return job(work.config)
    except WithheldError as error:
        # What the caller's own listener raised goes back to the caller as it was.
        raise (listeners_errors[0] if listeners_errors else error) from None
