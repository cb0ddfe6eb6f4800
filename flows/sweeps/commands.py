"""The commands around sweeps. Each returns its exit code, and imports only what it needs."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from mansu.jobs import existing_store
from mansu.runtime import quiet_defaults

if TYPE_CHECKING:
    import pandas as pd

    from mansu_tasks.store import Store


def sweep(file: str, store: str | None, pool: str | None, dry_run: bool, verify: bool) -> int:
    quiet_defaults()
    from mansu.sweeps.planning import plan_sweep

    planned = plan_sweep(file, store)
    if dry_run:
        from mansu.sweeps.dry_run import dry_run as lines_of

        for line in lines_of(planned, bool(pool)):
            print(line, flush=True)
        return 0
    from mansu.sweeps.start import start_sweep

    table = start_sweep(planned, pool, verify, lambda line: print(line, file=sys.stderr))
    print_table(table)
    return 0 if (table["state"] == "done").all() else 1


def status(name: str | None, store: str | None, history: bool) -> int:
    from mansu_tasks import cells

    if name and Path(name).is_file():
        from mansu.sweeps.definition import read_definition

        definition = read_definition(name)
        name, store = definition.name, store or definition.store
    opened = existing_store(store)
    names = [name] if name else cells.sweep_names(opened)
    listed: set[str] = set()
    for each in names:
        for table in cells.history(opened, each) if history else cells.load_tables(opened, each).values():
            print_table(table)
            listed.update(table["cell"])
    if not name and (history or not names):
        print_runs(opened, listed)
    return 0


def print_runs(store: "Store", listed: set[str]) -> None:
    """Those that no table shows: single runs, and cells whose tables release 0.1.0 replaced."""
    from mansu_tasks.runs import is_running, read_runs

    runs = [record for record in read_runs(store).values() if record and record.get("cell") not in listed]
    print(f"\nRuns outside any sweep's table: {len(runs)}")
    for run in sorted(runs, key=lambda record: record["started"]):
        state = "crashed" if run["state"] == "running" and not is_running(run) else run["state"]
        outcome = run.get("verdict") if state == "done" else " ".join(run.get("reason", "").split())
        print(f"{run.get('cell', run['id'])[:10]}  {run['started']}  {run.get('job', ''):<8}{state:<8}{outcome or ''}")


def print_table(table: "pd.DataFrame") -> None:
    from mansu_tasks.cells import HEADLINES, STATES

    shown = table[table.attrs["axes"]].astype(str).assign(state=table["state"], verdict=table["verdict"].fillna(""))
    shown.insert(0, "cell", table["cell"].str[:10])
    shown = shown.join(table.filter(HEADLINES[table.attrs["job"]]))
    header, *lines = shown.to_string(index=False, na_rep="", float_format="{:.3f}".format).split("\n", len(shown))
    counts = table["state"].value_counts()
    states = ", ".join(f"{counts[state]} {state}" for state in STATES if state in counts)
    started = f" (started {table.attrs['started']})" if "started" in table.attrs else ""
    print(f"\n{table.attrs['name']}: {states}{started}")
    print(header)
    for line, step, reason in zip(lines, table["step"].fillna(""), table["reason"].fillna(""), strict=True):
        print(line.rstrip() + f"  at {step}" * bool(step) + f"\n    {' '.join(reason.split())}" * bool(reason))


def export(id: str, out: str, model: str | None, store: str | None) -> int:
    quiet_defaults()
    from mansu.api import Result
    from mansu.export import export
    from mansu.summary import print_outputs

    result = Result(*export(existing_store(store), id, os.path.expanduser(out), model and os.path.expanduser(model)))
    print_outputs(result)
    return result.exit_code


def deploy(pool: str, type: str, template: str | None, schedule: str | None, cron: str, store: str | None) -> int:
    quiet_defaults()
    from mansu.sweeps.deploy import deploy

    for line in deploy(pool, type, template, schedule, cron, store):
        print(line)
    return 0


def dashboard(store: str | None, host: str, port: int) -> int:
    url = existing_store(store).url
    from streamlit.web import cli

    # Imported here, so that the first visitor does not wait for it.
    from mansu.sweeps import views

    options = {
        "server.address": host,
        "server.port": port,
        "server.headless": True,
        "runner.magicEnabled": False,
        "server.fileWatcherType": "none",
        "browser.gatherUsageStats": False,
        # Otherwise Streamlit asks a public service for this machine's address.
        "browser.serverAddress": "localhost" if host in ("0.0.0.0", "::") else host,
        "client.toolbarMode": "minimal",
        "client.showErrorDetails": "none",
        "theme.base": "light",
        "theme.primaryColor": "#1f6fb2",
    }
    page = Path(views.__file__).with_name("dashboard.py")
    cli.main(
        ["run", str(page), *(f"--{name}={value}" for name, value in options.items()), "--", url], standalone_mode=False
    )
    return 0
