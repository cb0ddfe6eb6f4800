"""Cells on a work pool: a flow run for each, watched until it ends and submitted again if it crashes.

Prefect's own retries run inside the flow's process, so they cannot help a cell whose process or worker died.
"""

import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import httpx
from prefect import task
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun, WorkerStatus
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Crashed, Failed

from mansu.flow_runs import POLL_SECONDS, every_page, is_passing, link_to
from mansu.sweeps.cell import FLOW
from mansu.sweeps.deployments import cell_deployment, sweep_tag
from mansu.sweeps.planning import Cell
from mansu.sweeps.start import Say
from mansu.sweeps.tries import Record, Tries, is_under_way, own_record, seconds_since
from mansu_core.digests import to_json
from mansu_core.errors import InputError, MansuError
from mansu_core.progress import stop_if_cancelled
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import StoreError
from mansu_tasks.store.leases import patience_seconds, read_record
from mansu_tasks.store.runs import cell_record
from mansu_tasks.store.sweep_tables import DIED, Line, finished_line, record_line
from mansu_tasks.versions import release

RESUME = "Finished steps are kept: run the sweep again to go on."
FINAL: dict[str, Any] = {"done": Completed, "failed": Failed, "crashed": Crashed, "cancelled": Cancelled}


@task(name="cell")
def _parent() -> None:
    """Never called. A flow run is another's child through a task run of that one."""


def active_runs(client: SyncPrefectClient, store: Store, **filters: Any) -> list[FlowRun]:
    """The store's cells that are queued or running."""
    unfinished = {"state": {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING"]}}}
    runs = every_page(
        client.read_flow_runs,
        flow_filter=FlowFilter.model_validate({"name": {"any_": [FLOW]}}),
        flow_run_filter=FlowRunFilter.model_validate(unfinished | filters),
        sort=FlowRunSort.ID_DESC,
    )
    return [run for run in runs if run.parameters.get("store") == store.url]


def live_workers(client: SyncPrefectClient, pool: str) -> dict[str, str]:
    """Each with the time of its last heartbeat."""
    return {
        worker.name: str(worker.last_heartbeat_time)
        for worker in every_page(client.read_workers_for_work_pool, pool)
        if worker.status == WorkerStatus.ONLINE
        and seconds_since(worker.last_heartbeat_time) < 3 * (worker.heartbeat_interval_seconds or 30)
    }


@dataclass
class Pool:
    name: str
    kind: str
    sweep: str
    client: SyncPrefectClient
    deployment: UUID
    store: Store
    say: Say

    @classmethod
    def connect(cls, name: str, sweep: str, store: Store, say: Say) -> "Pool":
        client = get_client(sync_client=True)
        try:
            kind = client.read_work_pool(name).type
        except ObjectNotFound:
            raise InputError(f"There is no work pool `{name}`. `mansu deploy --pool {name}` creates it.") from None
        pool = cls(name, kind, sweep, client, cell_deployment(client, name), store, say)
        # Workers that were started together with the sweep need a moment to report.
        deadline = time.monotonic() + 10
        while obstacle := pool._obstacle(live_workers(client, name)):
            if time.monotonic() > deadline:
                raise InputError(obstacle)
            time.sleep(1)
        return pool

    def _obstacle(self, workers: Collection[str]) -> str | None:
        """Why no queued cell can start."""
        name, pool = self.name, self.client.read_work_pool(self.name)
        if pool.is_paused:
            return f"The work pool `{name}` is paused. Resume it with `prefect work-pool resume {name}`."
        queue = self.client.read_work_queue_by_name(
            self.client.read_deployment(self.deployment).work_queue_name or "default", name
        )
        if queue.is_paused or 0 in (pool.concurrency_limit, queue.concurrency_limit):
            return f"The queue `{queue.name}` of the work pool `{name}` is paused, or has a concurrency limit of 0."
        start = f"prefect worker start --pool {name} --limit 1"
        return None if workers else f"The work pool `{name}` has no worker. Start one with `{start}`."

    def run(self, cells: Sequence[Cell], names: dict[str, str], seen: dict[str, str]) -> Iterator[tuple[str, Line]]:
        """Each cell's last line, as it ends. Flow runs that an earlier command left unfinished are taken over. The
        workers' heartbeats are noted in `seen`."""
        left, tries, runs = {cell.id: cell for cell in cells}, Tries(), dict[str, UUID]()
        pause, obstacle = float(POLL_SECONDS), None
        heard = moving = time.monotonic()
        while left:
            try:
                asked = time.monotonic()
                listed = active_runs(self.client, self.store, deployment_id={"any_": [self.deployment]})
                active, workers = {r.parameters["cell"]["id"]: r for r in listed}, live_workers(self.client, self.name)
                seen.update(workers)
                # A long queue takes long to list, and the server has workers to answer too.
                pause = min(20, max(POLL_SECONDS, 4 * (time.monotonic() - asked)))
                for cell in list(left.values()):
                    stop_if_cancelled()
                    if cell.id not in runs:
                        runs[cell.id] = active[cell.id].id if cell.id in active else self._submit(cell, names[cell.id])
                    elif ending := self._ending(cell.id, runs[cell.id], active.get(cell.id), workers):
                        del runs[cell.id]
                        line, record = ending
                        if line["state"] == "crashed" and not (spent := tries.spend(cell.id, record)):
                            self.say(f"{names[cell.id]}: crashed, and is tried again ({line['reason']})")
                            continue
                        if line["state"] == "crashed":
                            line = self._settle(cell.id, record | {"reason": f"{line['reason']} {spent}"})
                        del left[cell.id]
                        yield cell.id, line
                earlier, obstacle = obstacle, self._obstacle(workers)
                if obstacle and not earlier:
                    self.say(f"{obstacle} Its cells wait for {patience_seconds():.0f} s.")
                running = any(run.state and run.state.is_running() for cell, run in active.items() if cell in left)
                heard = time.monotonic()
                moving = heard if running or not obstacle or not earlier else moving
                if left and heard - moving > patience_seconds():
                    raise MansuError(f"{obstacle} {len(left)} cells are still queued. {RESUME}")
            except ObjectNotFound:
                raise MansuError(f"Prefect has lost the pool `{self.name}`. Run `mansu deploy`. {RESUME}") from None
            except (httpx.HTTPError, StoreError) as error:
                if isinstance(error, httpx.HTTPError) and not is_passing(error):
                    raise
                if time.monotonic() - heard > patience_seconds():
                    cause = error if isinstance(error, StoreError) else f"Prefect is away ({type(error).__name__})."
                    raise MansuError(f"{cause} {RESUME}") from None
            time.sleep(pause if left else 0)

    def _submit(self, cell: Cell, name: str) -> UUID:
        parameters = {"store": self.store.url, "cell": cell.model_dump(), "versions": release()}
        parent = self.client.create_task_run(_parent, UUID(flow_run.id), uuid.uuid4().hex, name=name)
        return self.client.create_flow_run_from_deployment(
            self.deployment,
            parameters=parameters,
            name=name,
            tags=[sweep_tag(self.sweep)],
            parent_task_run_id=parent.id,
        ).id

    def _ending(
        self, cell: str, run_id: UUID, run: FlowRun | None, workers: Collection[str]
    ) -> tuple[Line, Record] | None:
        """The cell's line and the try's record, or None while the flow run is waiting or at work."""
        if not run or run.id != run_id:
            try:
                run = self.client.read_flow_run(run_id)
            except ObjectNotFound:
                lost = {"state": "crashed", "reason": "Prefect has lost its flow run."}
                return finished_line(self.store, cell) or self._settle(cell, lost), lost
        state = run.state
        assert state
        if state.is_scheduled():
            return None
        record = own_record(run, read_record(self.store, cell_record(cell)) or {})
        if is_under_way(run, record, workers, self.store.last_away, self.kind):
            return None
        if not state.is_final() and self.client.read_flow_run(run_id).state_id != run.state_id:
            return None  # It has moved on since it was listed, perhaps to be rescheduled.
        if state.is_cancelled() or state.is_cancelling():
            record |= {"state": "cancelled", "reason": None}
        elif record.get("state") not in ("failed", "cancelled"):
            told = state.message or "Its flow run ended without a result."
            record |= {"state": "crashed", "reason": told if state.is_final() else DIED}
        record["link"] = link_to(run_id)
        line = finished_line(self.store, cell) or self._settle(cell, record)
        if not state.is_final():
            # Or it would keep its place in the pool's limit.
            self.client.set_flow_run_state(run_id, FINAL[line["state"]](message=line.get("reason")), force=True)
        return line, record

    def _settle(self, cell: str, record: Record) -> Line:
        self.store.write(cell_record(cell), to_json(record))
        return record_line(record)
