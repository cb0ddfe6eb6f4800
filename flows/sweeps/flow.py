"""The sweep flow: send the inputs, have each unfinished cell run, and keep the table up to date."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version

import pandas as pd
from prefect import flow, get_run_logger
from prefect.artifacts import create_table_artifact

from mansu.jobs import JOBS
from mansu.sweeps.cell import run_cell
from mansu.sweeps.planning import Cell, Sweep, plan_sweep
from mansu.sweeps.pool import Pool
from mansu.sweeps.start import Say, ended, opened_for, survey
from mansu_core.errors import MansuError
from mansu_tasks.failures import reason_for, without_rows
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import StoreError, for_each
from mansu_tasks.store.leases import read_record
from mansu_tasks.store.runs import cell_record, is_running
from mansu_tasks.store.sweep_tables import Line, current_line, finished_line, save_table, with_lines
from mansu_tasks.versions import release

FLOW = "mansu-sweep"
SAVE_SECONDS = 10


def in_this_process(store: Store, cells: Sequence[Cell], names: dict[str, str]) -> Iterator[tuple[str, Line]]:
    for cell in cells:
        try:
            run_cell.with_options(flow_run_name=_literal(names[cell.id]))(store.url, cell.model_dump(), release())
        except Exception as error:
            yield cell.id, current_line(store, cell.id) | {"state": "failed", "reason": reason_for(error)}
        else:
            yield cell.id, finished_line(store, cell.id) or {"state": "failed", "reason": "Its result was damaged."}


def _literal(name: str) -> str:
    """Prefect fills a run's name in as a format string."""
    return name.replace("{", "{{").replace("}", "}}")


def forget_earlier_tries(store: Store, cells: Sequence[Cell]) -> None:
    """So that a cell shows as waiting, and not with an old failure. One that is still running keeps its record."""
    names = {cell_record(cell.id) for cell in cells} & {f"cells/{name}" for name in store.listing("cells")}
    records = for_each(lambda name: read_record(store, name) or {}, names)
    for_each(store.remove, [name for name, record in records.items() if not is_running(record)])


def run_cells(sweep: Sweep, table: pd.DataFrame, pool: str | None, say: Say) -> pd.DataFrame:
    store, names = Store(sweep.store), sweep.names()
    cells = [sweep.cells[cell] for cell in dict.fromkeys(table["cell"][table["state"] != "done"])]
    if cells:
        workers = Pool.connect(pool, store, say) if pool else None
        forget_earlier_tries(store, cells)
        save_table(store, table)
        for key in sorted({key for cell in cells for key in cell.sent().values()}):
            sweep.uploads[key].send(store)
        lines: dict[str, Line] = {}
        saved = time.monotonic()
        outcomes = workers.run(cells, names) if workers else in_this_process(store, cells, names)
        for count, (cell, line) in enumerate(outcomes, start=1):
            lines[cell] = line
            say(f"[{count}/{len(cells)}] {names[cell]}: {line['state']} ({line.get('verdict') or line.get('reason')})")
            if time.monotonic() - saved > SAVE_SECONDS:
                with suppress(StoreError):
                    save_table(store, with_lines(table, lines))
                saved = time.monotonic()
        table = with_lines(table, lines)
    shown = ["cell", *table.attrs["axes"], "state", "verdict", *JOBS[table.attrs["job"]].headlines]
    create_table_artifact(json.loads(table.filter(shown).to_json(orient="records")), description="The sweep's cells")
    return ended(store, table)


def run_in_a_flow(sweep: Sweep, table: pd.DataFrame, pool: str | None, say: Say) -> pd.DataFrame:
    @flow(name=FLOW, version=version("mansu"), persist_result=False)
    @without_rows
    def run(name: str, store: str, pool: str | None) -> pd.DataFrame:
        return run_cells(sweep, table, pool, say)

    return run(table.attrs["name"], sweep.store, pool)


@flow(name=FLOW, version=version("mansu"), persist_result=False)
@without_rows
def scheduled_sweep(file: str, store: str, pool: str) -> None:
    """It reads the file, the data and the Hub's revisions afresh, so only what has changed is run."""
    sweep = plan_sweep(file, store)
    table = run_cells(sweep, survey(sweep, opened_for(sweep)), pool, get_run_logger().info)
    if unfinished := int((table["state"] != "done").sum()):
        raise MansuError(f"{unfinished} of {len(table)} cells did not finish. `mansu status` gives the reasons.")
