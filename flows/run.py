"""What every job's flow does around its steps: choose a device, keep the run's record and write the report."""

import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from prefect import flow
from prefect.runtime import flow_run
from transformers.utils import logging as transformers_logging

from mansu.config import JobConfig
from mansu_core.checkpoint import Checkpoint
from mansu_core.errors import InputError
from mansu_tasks.job import Job
from mansu_tasks.runs import recorded_run
from mansu_tasks.step import Done
from mansu_tasks.store import Artifact, Store

REPORT_SCHEMA = 1
Report = dict[str, Any]
#: Notes a step in the report and the run's record, and hands on its result.
Finished = Callable[[Done], Artifact]


def make_job(config: JobConfig, checkpoint: Checkpoint) -> Job:
    transformers_logging.disable_progress_bar()
    return Job(config.store, checkpoint, *choose_device(config))


def choose_device(config: JobConfig) -> tuple[str, str]:
    device = config.device
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no device {device}: torch sees {torch.cuda.device_count()} CUDA devices.")
    if config.compute_dtype != "auto":
        return device, config.compute_dtype
    # Most CPUs have no BF16 units, and compute several times faster in float32.
    return device, "bfloat16" if device != "cpu" and torch.cuda.is_bf16_supported() else "float32"


def run_flow(
    name: str,
    resolved: JobConfig,
    inputs: list[str],
    run_steps: Callable[[Finished], Report],
    render: Callable[[Report], str],
    folder: Path,
    on_step: Callable[[dict[str, Any]], None] | None,
) -> Report:
    # The config is the only parameter, for Prefect's UI. It names files and holds nothing from them.
    @flow(name=f"mansu-{name}", version=version("mansu"), persist_result=False)
    def job(config: dict[str, Any]) -> Report:
        steps: list[dict[str, Any]] = []
        with recorded_run(
            Store(resolved.store), job=name, config=config, inputs=inputs, flow_run=flow_run.id
        ) as record:

            def finished(done: Done) -> Artifact:
                steps.append(done.record())
                record.update(steps=steps)
                if on_step:
                    on_step(steps[-1])
                return done.artifact

            findings = run_steps(finished)
            report = {"schema_version": REPORT_SCHEMA, "verdict": findings["verdict"], "job": name, **findings}
            report |= {"mansu": version("mansu"), "run": record.id, "config": config, "steps": steps}
            report["files"] = sorted(
                path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()
            )
            (folder / "report.html").write_text(render(report), encoding="utf-8")
            (folder / "report.json").write_text(json.dumps(report, indent=1, allow_nan=False))
            record.update(verdict=report["verdict"])
        return report

    return job(resolved.model_dump(mode="json"))
