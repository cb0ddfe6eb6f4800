"""Stopping a sweep: its own process is told through the store, and its cells through Prefect."""

from collections.abc import Collection
from contextlib import suppress

import pandas as pd
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Cancelling

from mansu.sweeps.pool import active_runs
from mansu.sweeps.start import ended
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.sweep_tables import cancellation_place, refreshed, with_lines


def ask_to_stop(store: Store, table: pd.DataFrame) -> None:
    store.write(cancellation_place(table.attrs["name"]), table.attrs.get("run", "0").encode())


def is_asked_to_stop(store: Store, table: pd.DataFrame) -> bool:
    """Runs' ids sort by their start, so an earlier command that is still going stops too."""
    return bool((store.get(cancellation_place(table.attrs["name"])) or b"") >= table.attrs["run"].encode())


def cancel_flow_runs(store: Store, cells: Collection[str]) -> None:
    """Its worker stops a run that is Cancelling. One that has not started needs nobody to stop it."""
    client = get_client(sync_client=True)
    runs = [run for run in active_runs(client, store) if run.parameters["cell"]["id"] in cells]
    # The queue first, or a worker would take from it as soon as it was free.
    for run in sorted(runs, key=lambda run: bool(run.state and run.state.is_running())):
        state = Cancelling if run.state and run.state.is_running() else Cancelled
        with suppress(ObjectNotFound):
            client.set_flow_run_state(run.id, state(message="Its sweep was cancelled."), force=True)


def unfinished(table: pd.DataFrame) -> set[str]:
    return set(table["cell"][~table["state"].isin(["done", "failed"])])


def ended_as_cancelled(store: Store, table: pd.DataFrame) -> pd.DataFrame:
    table = refreshed(store, table)
    table = with_lines(table, {cell: {"state": "cancelled"} for cell in unfinished(table)})
    table.attrs["cancelled"] = True
    return ended(store, table)
