"""The sweep flow: send the inputs, have each unfinished cell run, and keep the table up to date."""

import json
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import pandas as pd
from prefect import flow, get_run_logger, tags
from prefect.events import emit_event
from prefect.exceptions import CancelledRun, FailedRun
from prefect.states import Cancelled, Completed, Failed, State

from mansu.flow_runs import post_table, prefect_errors, watching
from mansu.jobs import JOBS
from mansu.sweeps.cancelling import cancel_flow_runs, ended_as_cancelled, is_asked_to_stop, unfinished
from mansu.sweeps.cell import run_cell
from mansu.sweeps.deployments import sweep_tag
from mansu.sweeps.gate import EVENT, outcome, regressions
from mansu.sweeps.planning import Cell, Sweep, plan_sweep
from mansu.sweeps.pool import Pool
from mansu.sweeps.start import Say, ended, opened_for, survey
from mansu_core.digests import to_json
from mansu_core.errors import CancelledError
from mansu_core.progress import stop_if_cancelled
from mansu_tasks.failures import reason_for, without_rows
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import StoreError, for_each
from mansu_tasks.store.leases import LEASE, beating, lease, pulse, read_record
from mansu_tasks.store.runs import cell_record, is_running
from mansu_tasks.store.sweep_tables import Line, current_line, finished_line, heartbeat_place, save_table, with_lines
from mansu_tasks.versions import release

FLOW = "mansu-sweep"
SAVE_SECONDS = 10


def in_this_process(store: Store, cells: Sequence[Cell], names: dict[str, str]) -> Iterator[tuple[str, Line]]:
    for cell in cells:
        stop_if_cancelled()
        try:
            run_cell.with_options(flow_run_name=_literal(names[cell.id]))(store.url, cell.model_dump(), release())
        except CancelledRun:
            yield cell.id, current_line(store, cell.id) | {"state": "cancelled", "reason": None}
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


@dataclass
class SweepRun:
    sweep: Sweep
    #: As it stands.
    table: pd.DataFrame
    pool: str | None
    say: Say
    #: The last heartbeat of each worker that was seen.
    workers: dict[str, str] = field(default_factory=dict)

    def perform(self) -> State[Any]:
        """Inside the sweep's flow, whose state it gives."""
        store, name = Store(self.sweep.store), self.table.attrs["name"]
        hasty, first = Store(store.url, patient=False), self.table
        with prefect_errors(), self._heartbeat(hasty):
            try:
                with watching(lambda: is_asked_to_stop(hasty, first)):
                    self._run_cells(store)
            except CancelledError:
                if self.pool:
                    cancel_flow_runs(store, unfinished(self.table))
                self.table = ended_as_cancelled(store, self.table)
                return Cancelled(message="The sweep was cancelled.")
            except KeyboardInterrupt:
                if self.pool and (left := len(unfinished(self.table))):
                    self.say(
                        f"{left} cells are still queued or running on the pool {self.pool}. "
                        f"To stop them: mansu cancel {name} --store {shlex.quote(store.url)}"
                    )
                raise
        for payload in regressions(self.table):
            self.say(f"Regression: {payload['cell'][:10]} {payload['labels']} passed last time. Now: {payload['now']}.")
            emit_event(
                EVENT, {"prefect.resource.id": f"mansu.sweep.{name}", "prefect.resource.name": name}, payload=payload
            )
        table = ended(store, self.table)
        shown = ["cell", *table.attrs["axes"], "state", "verdict", *JOBS[table.attrs["job"]].headlines]
        post_table(json.loads(table.filter(shown).to_json(orient="records")), "The sweep's cells")
        code, reason = outcome(table)
        return Failed(message=reason) if code else Completed()

    @contextmanager
    def _heartbeat(self, store: Store) -> Iterator[None]:
        """By this the dashboard, which reads only the store, tells a sweep that waits from one that has died."""
        place = heartbeat_place(self.table.attrs["name"])

        def beat() -> None:
            store.write(place, to_json({"workers": dict(self.workers), **pulse()}))

        try:
            with suppress(StoreError):
                beat()
            with beating(beat):
                yield
        finally:
            with suppress(StoreError):
                store.remove(place)

    def _run_cells(self, store: Store) -> None:
        sweep, names = self.sweep, self.sweep.names()
        if not (
            cells := [sweep.cells[cell] for cell in dict.fromkeys(self.table["cell"][self.table["state"] != "done"])]
        ):
            return
        workers = Pool.connect(self.pool, self.table.attrs["name"], store, self.say) if self.pool else None
        forget_earlier_tries(store, cells)
        self.table.attrs["pool"] = self.pool
        save_table(store, self.table)
        for key in sorted({key for cell in cells for key in cell.sent().values()}):
            sweep.uploads[key].send(store)
        lines: dict[str, Line] = {}
        saved = time.monotonic()
        outcomes = workers.run(cells, names, self.workers) if workers else in_this_process(store, cells, names)
        try:
            for count, (cell, line) in enumerate(outcomes, start=1):
                lines[cell] = line
                detail = line.get("verdict") or line.get("reason")
                self.say(f"[{count}/{len(cells)}] {names[cell]}: {line['state']}" + f" ({detail})" * bool(detail))
                if time.monotonic() - saved > SAVE_SECONDS:
                    with suppress(StoreError):
                        save_table(store, with_lines(self.table, lines))
                    saved = time.monotonic()
            stop_if_cancelled()
        finally:
            self.table = with_lines(self.table, lines)


def run_in_a_flow(sweep: Sweep, table: pd.DataFrame, pool: str | None, say: Say) -> pd.DataFrame:
    run = SweepRun(sweep, table, pool, say)

    @flow(name=FLOW, version=version("mansu"), persist_result=False)
    @without_rows
    def body(name: str, store: str, pool: str | None) -> State[Any]:
        return run.perform()

    # The table says how it ended.
    with tags(sweep_tag(table.attrs["name"])), suppress(FailedRun, CancelledRun):
        body(table.attrs["name"], sweep.store, pool)
    return run.table


@flow(name=FLOW, version=version("mansu"), persist_result=False)
@without_rows
def scheduled_sweep(file: str, store: str, pool: str) -> State[Any]:
    """It reads the file, the data and the Hub's revisions afresh, so only what has changed is run."""
    sweep = plan_sweep(file, store)
    opened = opened_for(sweep)
    # Not a deployment's concurrency limit, whose slot is never freed if the server restarts while it is held.
    with lease(opened, f"sweeps/{sweep.table.attrs['name']}.{LEASE}") as held:
        if not held:
            return Cancelled(message="The run before it is still going.")
        return SweepRun(sweep, survey(sweep, opened), pool, get_run_logger().info).perform()
