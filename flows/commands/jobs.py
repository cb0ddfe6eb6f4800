"""The commands that run a job or export one."""

import os
import sys
from dataclasses import replace
from typing import Any

from mansu.api import Result, start_job
from mansu.config import NO_OUTPUT
from mansu.jobs import JOBS
from mansu.jobs.output import Output
from mansu.jobs.spec import JobSpec
from mansu.jobs.stored import as_of_today, find_stored
from mansu.loading import assignments
from mansu.sweeps.definition import locate
from mansu_tasks.reports.findings import headline, model_folders
from mansu_tasks.reports.model_card import write_cards
from mansu_tasks.store.artifacts import Store


def print_step(step: dict[str, Any]) -> None:
    print(f"{step['name']:<33} " + ("cached" if step["cached"] else f"{step['seconds']:4.0f} s"), file=sys.stderr)


def print_outputs(result: Result) -> int:
    """Returns the exit code."""
    print(f"\n{headline(result.report)}\nVerdict: {result.verdict}")
    if "outdated" in result.report:
        print(result.report["outdated"]["advice"])
    for name in model_folders(result.report):
        print(f"{name.title() + ':':<9}{result.place(name)}")
    # A run that is rebuilt from release 0.1.0's record has no page, and no `device`.
    if result.out != NO_OUTPUT:
        print(f"Report:  {result.place('report.html' if 'device' in result.report else 'report.json')}")
    if "record.html" in result.report["files"]:
        print(f"Record:  {result.place('record.html')}")
    if earlier := sorted({name.partition("/")[0] for name in result.report["earlier_files"]}):
        print(f"An earlier run's {' and '.join(earlier)} folder is still there. This verdict is not about it.")
    return result.exit_code


def run_job(spec: JobSpec, config: str | None, set: list[str], **flags: Any) -> int:
    settings = {name: value for name, value in flags.items() if value is not None}
    result = Result(*start_job(spec, config, settings | assignments(set), print_step))
    spec.print_summary(result.report)
    return 0 if result.report.get("dry_run") else print_outputs(result)


def best_cell(store: Store, sweep: str) -> str | None:
    """Of the sweep's latest run, among those that pass."""
    from mansu.sweeps.ranking import outcomes, with_measures
    from mansu_tasks.store.sweep_tables import load_tables

    table = with_measures(store, load_tables(store, sweep)[sweep])
    ranked = list(table[outcomes(table) == "pass"].sort_values(["shortfall", "cell"])["cell"])
    if not ranked:
        print(f"mansu: none of the {len(table)} cells of {sweep} passes, so nothing was exported.", file=sys.stderr)
        return None
    print(f"Best of the {len(ranked)} cells that pass, among {len(table)}: {ranked[0][:10]}")
    return str(ranked[0])


def export(id: str, out: str, model: str | None, store: str | None, best: bool) -> int:
    """A finished run's outputs, as its job wrote them. `model` is the original, if it is no longer where it was."""
    sweep, opened = locate(id if best else None, store)
    if not (chosen := best_cell(opened, sweep) if best else id):
        return 3
    run = find_stored(opened, chosen)
    run = replace(run, model=os.path.expanduser(model), upload=None) if model else run
    spec = JOBS[run.report["job"]]
    write_models = spec.export(run)
    report = as_of_today(run)
    output = Output(os.path.expanduser(out), spec.name, run.store.url, {spec.base: run.model})
    with output.staging() as staging:
        write_models(staging)
        for name, content in run.files.items():
            (staging / name).write_bytes(content)
        write_cards(staging, report, spec.folders)
        return print_outputs(Result(output.location, output.publish(staging, report)))
