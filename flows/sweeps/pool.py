"""Cells on a work pool: a flow run for each, watched until it ends and submitted again if it crashes.

Prefect's own retries run inside the flow's process, so they cannot help a cell whose process or worker died.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, WorkerStatus
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Crashed

from mansu.runtime import NO_TELEMETRY
from mansu.sweeps.cell import FLOW, link_to
from mansu.sweeps.planning import Cell
from mansu.sweeps.start import Say
from mansu_core.digests import to_json
from mansu_core.errors import InputError, MansuError
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import StoreError
from mansu_tasks.store.leases import MISSED_BEATS, heartbeat_seconds, is_alive, read_record
from mansu_tasks.store.runs import cell_record
from mansu_tasks.store.sweep_tables import Line, finished_line
from mansu_tasks.versions import release

ATTEMPTS = 3
POLL_SECONDS = 2
#: The most flow runs that the server gives in one reply.
PAGE = 200
#: How long the server or the store may be away before the sweep stops watching.
PATIENCE_SECONDS = 600


def require_server() -> None:
    if not get_current_settings().api.url:
        raise InputError("A work pool needs a Prefect server. Set PREFECT_API_URL to the one that its workers poll.")


def cell_deployment(client: SyncPrefectClient, pool: str) -> UUID:
    """One that exists is left as it is, with whatever its owner has changed."""
    with suppress(ObjectNotFound):
        return client.read_deployment_by_name(f"{FLOW}/{pool}").id
    return client.create_deployment(
        client.create_flow_from_name(FLOW),
        pool,
        work_pool_name=pool,
        entrypoint="mansu.sweeps.cell.run_cell",
        job_variables={"env": NO_TELEMETRY},
        enforce_parameter_schema=False,
    )


def _seconds_since(moment: datetime | None) -> float:
    return (datetime.now(UTC) - moment).total_seconds() if moment else float("inf")


@dataclass
class Pool:
    name: str
    client: SyncPrefectClient
    deployment: UUID
    store: Store
    say: Say

    @classmethod
    def connect(cls, name: str, store: Store, say: Say) -> "Pool":
        client = get_client(sync_client=True)
        pools = {pool.name: pool for pool in client.read_work_pools()}
        if name not in pools:
            raise InputError(f"There is no work pool `{name}`. `mansu deploy --pool {name}` creates it.")
        if pools[name].is_paused:
            raise InputError(f"The work pool `{name}` is paused. Resume it with `prefect work-pool resume {name}`.")
        pool = cls(name, client, cell_deployment(client, name), store, say)
        # Workers that were started together with the sweep need a moment to report.
        deadline = time.monotonic() + 10
        while not pool.live_workers():
            if time.monotonic() > deadline:
                raise InputError(
                    f"The work pool `{name}` has no worker. Start one: prefect worker start --pool {name} --limit 1"
                )
            time.sleep(1)
        return pool

    def live_workers(self) -> set[str]:
        return {
            worker.name
            for worker in self.client.read_workers_for_work_pool(self.name)
            if worker.status == WorkerStatus.ONLINE
            and _seconds_since(worker.last_heartbeat_time) < 3 * (worker.heartbeat_interval_seconds or 30)
        }

    def run(self, cells: Sequence[Cell], names: dict[str, str]) -> Iterator[tuple[str, Line]]:
        """Each cell's last line, as it ends. Flow runs that an earlier command left unfinished are taken over."""
        left, attempts, heard = {cell.id: cell for cell in cells}, Counter[str](), time.monotonic()
        runs: dict[str, UUID] = {}
        pause, staffed = float(POLL_SECONDS), True
        while left:
            try:
                asked = time.monotonic()
                active, workers = self._active_runs(), self.live_workers()
                if staffed and not workers:
                    self.say(f"The pool {self.name} has no worker now. Its cells wait until one starts.")
                staffed = bool(workers)
                # A long queue takes long to list, and the server has workers to answer too.
                pause = min(60, max(POLL_SECONDS, 4 * (time.monotonic() - asked)))
                for cell in list(left.values()):
                    if cell.id not in runs:
                        runs[cell.id] = active[cell.id].id if cell.id in active else self._submit(cell, names[cell.id])
                        attempts[cell.id] += 1
                    elif line := self._outcome(cell.id, runs[cell.id], active.get(cell.id), workers):
                        del runs[cell.id]
                        active.pop(cell.id, None)
                        if line["state"] == "crashed" and attempts[cell.id] < ATTEMPTS:
                            self.say(f"{names[cell.id]}: crashed, and is tried again ({line['reason']})")
                        else:
                            del left[cell.id]
                            yield cell.id, line
                heard = time.monotonic()
            except ObjectNotFound:
                raise MansuError(
                    f"Prefect has lost the pool `{self.name}`. Create it and run the sweep again."
                ) from None
            except (httpx.HTTPError, StoreError) as error:
                if time.monotonic() - heard > PATIENCE_SECONDS:
                    cause = error if isinstance(error, StoreError) else f"Prefect is away ({type(error).__name__})."
                    raise MansuError(f"{cause} Finished steps are kept: run the sweep again to go on.") from None
            time.sleep(pause if left else 0)

    def _submit(self, cell: Cell, name: str) -> UUID:
        parameters = {"store": self.store.url, "cell": cell.model_dump(), "versions": release()}
        return self.client.create_flow_run_from_deployment(self.deployment, parameters=parameters, name=name).id

    def _active_runs(self) -> dict[str, FlowRun]:
        unfinished = {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING"]}}
        wanted = FlowRunFilter.model_validate({"deployment_id": {"any_": [self.deployment]}, "state": unfinished})
        runs: list[FlowRun] = []
        while True:
            page = self.client.read_flow_runs(
                flow_run_filter=wanted, sort=FlowRunSort.ID_DESC, limit=PAGE, offset=len(runs)
            )
            runs += page
            if len(page) < PAGE:
                return {
                    run.parameters["cell"]["id"]: run for run in runs if run.parameters.get("store") == self.store.url
                }

    def _outcome(self, cell: str, run_id: UUID, run: FlowRun | None, workers: set[str]) -> Line | None:
        """None while the flow run is waiting or at work."""
        if not run or run.id != run_id:
            try:
                run = self.client.read_flow_run(run_id)
            except ObjectNotFound:
                lost = {"state": "crashed", "reason": "Prefect has lost its flow run.", "link": None}
                return finished_line(self.store, cell) or self._settle(cell, lost)
        state = run.state
        assert state
        if state.is_scheduled():
            return None
        record = read_record(self.store, cell_record(cell)) or {}
        record = record if record.get("flow_run") == str(run_id) else {}
        reason = state.message or "Its flow run ended without a result."
        if not state.is_final():
            young = _seconds_since(state.timestamp) < MISSED_BEATS * heartbeat_seconds()
            starting = state.is_pending() and run.labels.get("prefect.worker.name") in workers
            if is_alive(record) if record else young or starting:
                return None
            # Nobody else will end it, and it would keep its place in the pool's limit.
            reason = "Its process died, or its heartbeat stopped."
            if record.get("state", "running") == "running":
                self.client.set_flow_run_state(run_id, Crashed(message=reason), force=True)
        if line := finished_line(self.store, cell):
            return line
        if state.is_cancelled() or state.is_cancelling():
            record |= {"state": "failed", "reason": "It was cancelled in Prefect."}
        elif record.get("state") != "failed":
            record |= {"state": "crashed", "reason": reason}
        return self._settle(cell, record | {"link": link_to(run_id)})

    def _settle(self, cell: str, record: dict[str, Any]) -> Line:
        self.store.write(cell_record(cell), to_json(record))
        step = record.get("current", {}).get("name")
        return {"run": record.get("id"), "step": step, **{key: record[key] for key in ("state", "reason", "link")}}
