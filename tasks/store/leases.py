"""Who is working on what: heartbeats, and the lease that lets one process at a time compute a step or fill a folder.

Leases are in the store and not Prefect's concurrency limits, since they must also hold between runs that have
servers of their own, and after a server loses its database. A wrong lease on a step wastes work, and harms no result.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import psutil

from mansu_core.digests import sha256
from mansu_tasks.store.filesystem import FileSystem, StoreError

MISSED_BEATS = 6
LEASE = "claim-"


def heartbeat_seconds() -> float:
    return float(os.environ.get("MANSU_HEARTBEAT_SECONDS", "15"))


def patience_seconds() -> float:
    """How long a server, the store or every worker may be away before a sweep gives up."""
    return 40 * heartbeat_seconds()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@cache
def machine() -> str:
    """Equal only where process ids mean the same. Containers can share a host name without sharing those."""
    name = socket.gethostname()
    with suppress(OSError):
        name += Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    return sha256(name.encode())[:16]


def pulse() -> dict[str, Any]:
    return {"heartbeat": now(), "every": heartbeat_seconds(), "machine": machine(), "pid": os.getpid()}


def is_alive(record: Mapping[str, Any], away: float = 0) -> bool:
    """Whether the process that wrote this pulse is still at work. It is not blamed for its silence before `away`,
    which is when the store was last out of reach."""
    try:
        with suppress(psutil.AccessDenied):
            if record.get("machine") == machine() and psutil.Process(record["pid"]).status() == psutil.STATUS_ZOMBIE:
                return False
        silent = time.time() - max(datetime.fromisoformat(record["heartbeat"]).timestamp(), away)
        return bool(silent < MISSED_BEATS * record["every"])
    except (psutil.NoSuchProcess, KeyError, TypeError, ValueError):
        return False


def read_record(files: FileSystem, name: str) -> dict[str, Any] | None:
    """None if it is missing, and empty if it is damaged."""
    data = files.get(name)
    try:
        return None if data is None else dict(json.loads(data))
    except (ValueError, TypeError, RecursionError):
        return {}


@contextmanager
def beating(beat: Callable[[], None]) -> Iterator[None]:
    stopped = threading.Event()

    def loop() -> None:
        while not stopped.wait(heartbeat_seconds()):
            with suppress(StoreError):
                beat()

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


@contextmanager
def lease(files: FileSystem, prefix: str) -> Iterator[bool]:
    """Yields whether this process got it. A dead holder's lease is passed over by creating the next."""
    owner, names = uuid.uuid4().hex, []

    def content() -> bytes:
        return json.dumps({"owner": owner, **pulse()}).encode()

    for number in count():
        names.append(f"{prefix}{number}.json")
        holder = read_record(files, names[-1])
        if holder is None:
            holder = {"owner": owner} if files.create(names[-1], content()) else read_record(files, names[-1])
        if holder and holder.get("owner") == owner:
            break
        if holder is None or is_alive(holder, files.last_away):
            yield False
            return
    quick = FileSystem(files.url, False, files.what)
    try:
        with beating(lambda: quick.write(names[-1], content())):
            yield True
    finally:
        with suppress(StoreError):
            quick.remove(*reversed(names))
