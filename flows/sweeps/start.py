"""A sweep's start, which is also its resume: find what is done, and start Prefect only if something is not."""

from collections.abc import Callable

import pandas as pd

from mansu.runtime import prefect_session, require_server
from mansu.sweeps.gate import last_passed, regressions
from mansu.sweeps.planning import Sweep
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import for_each
from mansu_tasks.store.sweep_tables import (
    Shared,
    finished_line,
    keep_undated_table,
    refreshed,
    save_table,
    table_at,
    table_place,
    with_lines,
)

Say = Callable[[str], None]


def survey(sweep: Sweep, store: Store, verify: bool = False) -> pd.DataFrame:
    lines = for_each(lambda cell: finished_line(store, cell, verify), sweep.cells)
    table = with_lines(sweep.table, {cell: line for cell, line in lines.items() if line})
    earlier = table_at(store, table_place(table.attrs["name"]))
    table.attrs["passed"] = Shared({} if earlier is None else last_passed(refreshed(store, earlier)))
    return table


def opened_for(sweep: Sweep) -> Store:
    store = Store(sweep.store).initialise()
    keep_undated_table(store, sweep.table.attrs["name"])
    return store


def ended(store: Store, table: pd.DataFrame) -> pd.DataFrame:
    table.attrs["ended"] = True
    save_table(store, table)
    return table


def start_sweep(sweep: Sweep, pool: str | None, verify: bool = False, say: Say = lambda _: None) -> pd.DataFrame:
    store = opened_for(sweep)
    table = survey(sweep, store, verify)
    say(f"{len(table)} cells, of which {(table['state'] == 'done').sum()} are done.")
    if (table["state"] == "done").all() and not regressions(table):
        return ended(store, table)
    from mansu.sweeps.flow import run_in_a_flow

    if pool:
        require_server()
    with prefect_session() as wait_for_server:
        wait_for_server()
        return run_in_a_flow(sweep, table, pool, say)
