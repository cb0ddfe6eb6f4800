"""A run's record in the store: its config, the steps that it used, its state and a heartbeat."""

import os
import re
import socket
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from mansu_core.digests import to_json
from mansu_core.errors import CancelledError
from mansu_core.progress import set_to
from mansu_tasks.failures import reason_for
from mansu_tasks.store.artifacts import FORMAT
from mansu_tasks.store.filesystem import FileSystem, StoreError, for_each
from mansu_tasks.store.leases import beating, is_alive, now, pulse, read_record

RECORD = re.compile(r"([0-9a-f]{32})\.json")
_current: ContextVar["RunRecord | None"] = ContextVar("run", default=None)


def run_record(run: str) -> str:
    return f"runs/{run}.json"


def cell_record(cell: str) -> str:
    """Where a copy of the record of a cell's latest run stands."""
    return f"cells/{cell}.json"


def run_state(record: Mapping[str, Any]) -> str:
    return "crashed" if record["state"] == "running" and not is_alive(record) else str(record["state"])


def is_from_0_1(record: Mapping[str, Any]) -> bool:
    return "inputs" in record


def run_verdict(record: Mapping[str, Any]) -> str:
    """Release 0.1.0 passed models that still leaked."""
    return "outdated" if is_from_0_1(record) and record.get("verdict") == "pass" else str(record.get("verdict", ""))


def is_running(record: Mapping[str, Any]) -> bool:
    return record.get("state") == "running" and is_alive(record)


class RunRecord:
    def __init__(self, store: FileSystem, **fields: Any) -> None:
        self.id, self.started = uuid.uuid4().hex, now()
        self._store, self._quick, self._lock = store, FileSystem(store.url, patient=False), threading.Lock()
        self._fields = {
            "format": FORMAT,
            "id": self.id,
            "state": "running",
            "started": self.started,
            "steps": [],
            # A Prefect worker gives its name to the flow runs that it starts.
            "worker": os.environ.get("PREFECT__WORKER_NAME") or socket.gethostname(),
            **fields,
        }
        self._names = [run_record(self.id), *([cell_record(fields["cell"])] if "cell" in fields else [])]

    def update(self, **fields: Any) -> None:
        """The next heartbeat makes up for a write that fails. A new state is the last write, so it waits."""
        store = self._store if "state" in fields else self._quick
        # The record only describes the run, so failing to write it must not end one.
        with self._lock, suppress(StoreError):
            self._fields |= {**fields, **pulse()}
            for name in self._names:
                store.write(name, to_json(self._fields))


def note_step(label: str, key: str) -> None:
    """So that a purge finds what an unfinished step left, and the dashboard shows where a run is."""
    if record := _current.get():
        record.update(current={"name": label, "key": key, "started": now()})


def note_snapshot() -> None:
    if record := _current.get():
        record.update(snapshot=now())


def made_progress(record: Mapping[str, Any]) -> bool:
    """Whether the run left something that the next need not compute."""
    return "snapshot" in record or any(not step["cached"] for step in record.get("steps", []))


def read_runs(store: FileSystem, start: str = "") -> dict[str, dict[str, Any]]:
    """The record of each run whose id starts so. A damaged one is empty."""
    ids = [match[1] for name in store.names("runs") if (match := RECORD.fullmatch(name)) and name.startswith(start)]
    return for_each(lambda run: read_record(store, run_record(run)) or {}, ids)


def state_after(error: BaseException) -> str:
    """A run has `crashed` if nothing suggests that another try would end the same way."""
    if isinstance(error, CancelledError):
        return "cancelled"
    return "failed" if isinstance(error, Exception) and not isinstance(error, StoreError) else "crashed"


@contextmanager
def recorded_run(store: FileSystem, **fields: Any) -> Iterator[RunRecord]:
    record = RunRecord(store, **fields)
    record.update()
    try:
        with set_to(_current, record), beating(record.update):
            yield record
    except BaseException as error:
        record.update(state=state_after(error), reason=reason_for(error))
        raise
    else:
        record.update(state="done")
