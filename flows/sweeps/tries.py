"""What has become of one try at a cell, from its flow run in Prefect and its record in the store."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from prefect.client.schemas.objects import FlowRun

from mansu_tasks.store.leases import MISSED_BEATS, heartbeat_seconds, is_alive, patience_seconds
from mansu_tasks.store.runs import made_progress

Record = dict[str, Any]
#: How many crashed tries of each kind end a cell. A try that made progress is of neither kind.
LIMITS = {"ran and made no progress": 3, "never started": 10}
#: How long a pod may wait for a GPU, as in the Kubernetes template.
POD_SECONDS = 86400


def seconds_since(moment: datetime | None) -> float:
    return (datetime.now(UTC) - moment).total_seconds() if moment else float("inf")


def own_record(run: FlowRun, record: Record) -> Record:
    """Empty if the record is of an earlier try. Prefect counts a try when it starts running, so while a replacement
    for an evicted pod is pending, the evicted one's record still has the run's id and count."""
    same = record.get("flow_run") == str(run.id) and record.get("run_count", run.run_count) == run.run_count
    return record if same and not (run.state and run.state.is_pending()) else {}


def is_under_way(run: FlowRun, record: Record, workers: Collection[str], away: float, kind: str) -> bool:
    """`away` is when the store was last out of reach, and `kind` is the pool's type."""
    state = run.state
    assert state
    if state.is_final() or state.is_scheduled():
        return state.is_scheduled()
    if record:
        return is_alive(record, away)
    longest = MISSED_BEATS * heartbeat_seconds()
    if state.is_pending() and run.labels.get("prefect.worker.name") in workers:
        # Its worker reports a failure to start, unless this is a later worker with the same name.
        longest = patience_seconds() if kind == "process" else POD_SECONDS
    return seconds_since(max(state.timestamp, datetime.fromtimestamp(away, UTC))) < longest


@dataclass
class Tries:
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def spend(self, cell: str, record: Record) -> str | None:
        """Counts a crashed try, and says why if it was the cell's last."""
        if made_progress(record):
            return None
        kind = "ran and made no progress" if "id" in record else "never started"
        self.counts[cell, kind] += 1
        return f"{LIMITS[kind]} tries {kind}." if self.counts[cell, kind] >= LIMITS[kind] else None
