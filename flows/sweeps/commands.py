"""The commands around sweeps and the store. Each returns its exit code, and imports only what it needs."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from mansu.jobs import existing_store
from mansu.runtime import quiet_defaults

if TYPE_CHECKING:
    import pandas as pd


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


def status(name: str | None, store: str | None) -> int:
    from mansu_tasks.cells import load_tables

    if name and Path(name).is_file():
        from mansu.sweeps.definition import read_definition

        definition = read_definition(name)
        name, store = definition.name, store or definition.store
    for table in load_tables(existing_store(store), name).values():
        print_table(table)
    return 0


def print_table(table: "pd.DataFrame") -> None:
    from mansu_tasks.cells import HEADLINES, STATES

    shown = table[table.attrs["axes"]].astype(str).assign(state=table["state"], verdict=table["verdict"].fillna(""))
    shown.insert(0, "cell", table["cell"].str[:10])
    shown = shown.join(table.filter(HEADLINES[table.attrs["job"]]))
    header, *lines = shown.to_string(index=False, na_rep="", float_format="{:.3f}".format).split("\n", len(shown))
    counts = table["state"].value_counts()
    print(f"\n{table.attrs['name']}: " + ", ".join(f"{counts[state]} {state}" for state in STATES if state in counts))
    print(header)
    for line, step, reason in zip(lines, table["step"].fillna(""), table["reason"].fillna(""), strict=True):
        print(line.rstrip() + f"  at {step}" * bool(step) + f"\n    {' '.join(reason.split())}" * bool(reason))


def export(cell: str, out: str, store: str | None) -> int:
    quiet_defaults()
    from mansu.sweeps.export import export_cell

    for name in (*export_cell(existing_store(store), cell, Path(out).expanduser()), "report.html"):
        print(Path(out) / name)
    return 0


def deploy(pool: str, type: str, template: str | None, schedule: str | None, cron: str, store: str | None) -> int:
    quiet_defaults()
    from mansu.sweeps.deploy import deploy

    for line in deploy(pool, type, template, schedule, cron, store):
        print(line)
    return 0


def verify(store: str | None) -> int:
    from mansu_tasks import upkeep

    count, damage = upkeep.verify(existing_store(store))
    for line in damage:
        print(f"Damaged: {line}")
    print(f"{count} results read, and {len(damage) or 'none'} damaged.")
    if damage:
        print("Damage is never used. Run the job again, or its sweep with --verify, to compute it again.")
    return 3 if damage else 0


def gc(store: str | None, purge: list[str], delete: bool) -> int:
    from mansu_tasks.upkeep import find_garbage

    opened = existing_store(store)
    garbage = find_garbage(opened, purge)
    if delete:
        garbage.delete(opened)
    found = {kind: files for kind, files in garbage.files.items() if files}
    for kind, files in found.items():
        size = f"{len(files)} files ({sum(files.values()) / 1e6:.1f} MB)"
        print(f"{'Deleted' if delete else 'Would delete'} {size}: {kind}.")
    for line in garbage.notes:
        print(line)
    if not found or not delete:
        print("This was a dry run. Add --delete to do it." if found else "There is nothing to delete.")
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
