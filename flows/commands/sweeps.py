"""`mansu sweep` and `mansu status`."""

import sys
from itertools import pairwise

import pandas as pd

from mansu.commands.store import print_size
from mansu.jobs import JOBS
from mansu.sweeps.definition import locate
from mansu.sweeps.dry_run import dry_run_lines
from mansu.sweeps.gate import outcome
from mansu.sweeps.history import changes
from mansu.sweeps.planning import plan_sweep
from mansu.sweeps.ranking import without_old_passes
from mansu.sweeps.start import start_sweep
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.runs import read_runs, run_state, run_verdict
from mansu_tasks.store.sweep_tables import STATES, load_tables, sweep_history, sweep_names


def sweep(file: str, store: str | None, pool: str | None, dry_run: bool, verify: bool) -> int:
    planned = plan_sweep(file, store)
    if dry_run:
        for line in dry_run_lines(planned, bool(pool)):
            print(line, flush=True)
        return 0
    table = start_sweep(planned, pool, verify, lambda line: print(line, file=sys.stderr))
    print_table(table)
    code, reason = outcome(table)
    if code:
        print(f"mansu: {reason}", file=sys.stderr)
    return code


def status(name: str | None, store: str | None, history: bool) -> int:
    name, opened = locate(name, store)
    names = [name] if name else sweep_names(opened)
    listed: set[str] = set()
    for each in names:
        tables = sweep_history(opened, each) if history else list(load_tables(opened, each).values())
        tables = list(map(without_old_passes, tables))
        print_table(tables[0])
        for earlier, table in pairwise(tables):
            print(heading(table), *(list(changes(opened, earlier, table)) or ["Nothing changed."]), sep="\n  ")
        listed.update(cell for table in tables for cell in table["cell"])
    if not name and (history or not names):
        print_runs(opened, listed)
    if history:
        print()
        print_size(opened)
    return 0


def print_runs(store: Store, listed: set[str]) -> None:
    """Those that no table shows: single runs, and cells whose tables release 0.1.0 replaced."""
    runs = [record for record in read_runs(store).values() if record and record.get("cell") not in listed]
    print(f"\nRuns outside any sweep's table: {len(runs)}")
    for run in sorted(runs, key=lambda record: record["started"]):
        state = run_state(run)
        outcome = (
            run_verdict(run).replace("outdated", "inconclusive")
            if state == "done"
            else " ".join(run.get("reason", "").split())
        )
        print(f"{run.get('cell', run['id'])[:10]}  {run['started']}  {run.get('job', ''):<8}{state:<10}{outcome}")


def heading(table: pd.DataFrame) -> str:
    counts, verdicts = table["state"].value_counts(), table["verdict"].value_counts()
    states = ", ".join(f"{counts[state]} {state}" for state in STATES if state in counts)
    started = f" (started {table.attrs['started']})" if "started" in table.attrs else ""
    judged = ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items()))
    return f"\n{table.attrs['name']}: {states}{started}" + f". Verdicts: {judged}" * bool(judged)


def print_table(table: pd.DataFrame) -> None:
    shown = table[table.attrs["axes"]].astype(str).assign(state=table["state"], verdict=table["verdict"].fillna(""))
    shown.insert(0, "cell", table["cell"].str[:10])
    shown = shown.join(table.filter(JOBS[table.attrs["job"]].headlines))
    header, *lines = shown.to_string(index=False, na_rep="", float_format="{:.3f}".format).split("\n", len(shown))
    print(heading(table))
    print(header)
    for line, step, reason in zip(lines, table["step"].fillna(""), table["reason"].fillna(""), strict=True):
        print(line.rstrip() + f"  at {step}" * bool(step) + f"\n    {' '.join(reason.split())}" * bool(reason))
