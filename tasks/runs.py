"""A run's record in the store: its config, the steps that it used, its state and a heartbeat."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mansu_core.errors import MansuError
from mansu_tasks.store import FORMAT, Store, now, to_json

HEARTBEAT_SECONDS = 15


class RunRecord:
    def __init__(self, store: Store, **fields: Any) -> None:
        self.id = uuid.uuid4().hex
        self._store, self._lock = store, threading.Lock()
        self._fields = {"format": FORMAT, "id": self.id, "state": "running", "started": now(), "steps": [], **fields}

    def update(self, **fields: Any) -> None:
        # The record only describes the run, so failing to write it must not end one.
        with self._lock, suppress(OSError):
            self._fields |= {**fields, "heartbeat": now()}
            self._store.write(f"runs/{self.id}.json", to_json(self._fields))


@contextmanager
def recorded_run(store: Store, **fields: Any) -> Iterator[RunRecord]:
    record, finished = RunRecord(store, **fields), threading.Event()

    def beat() -> None:
        while not finished.wait(HEARTBEAT_SECONDS):
            record.update()

    record.update()
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield record
    except BaseException as error:
        # Only our own messages are known to quote no row.
        record.update(state="failed", reason=str(error) if isinstance(error, MansuError) else type(error).__name__)
        raise
    else:
        record.update(state="done")
    finally:
        finished.set()
