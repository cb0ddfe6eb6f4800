"""One cell or single run, as its record and its result in the store describe it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from mansu.dashboard.view import seconds_since
from mansu.jobs.spec import Report
from mansu.jobs.stored import run_key
from mansu.sweeps.ranking import stored_report
from mansu_core.errors import InputError
from mansu_tasks.reports.findings import outdated
from mansu_tasks.store.artifacts import Store, is_plain
from mansu_tasks.store.leases import read_record
from mansu_tasks.store.runs import cell_record, is_from_0_1, run_record, run_state, run_verdict
from mansu_tasks.store.sweep_tables import DAMAGED, DIED, STATES

CELL_ID = 64


class Step(NamedTuple):
    name: str
    #: In seconds from the run's start.
    start: float
    seconds: float
    #: `cached`, `done`, or the run's state if it was the last to start.
    state: str


@dataclass(frozen=True)
class Run:
    store: Store
    id: str
    #: Empty if it is damaged.
    record: dict[str, Any]

    @classmethod
    def find(cls, store: Store, id: str) -> "Run":
        place = cell_record if len(id) == CELL_ID else run_record
        record = read_record(store, place(id)) if is_plain(id) else None
        return cls(store, id, {"state": "waiting"} if record is None else record)

    def required(self) -> "Run":
        if self.state == "waiting" and not self.report:
            raise InputError(f"The store has no run or cell `{self.id[:10]}`. It may have been purged.")
        return self

    @property
    def is_cell(self) -> bool:
        return len(self.id) == CELL_ID

    @property
    def key(self) -> str:
        """Of its result."""
        return self.id if self.is_cell else run_key(self.id)

    @property
    def state(self) -> str:
        return run_state(self.record) if self.record.get("state") in STATES else "crashed"

    @property
    def reason(self) -> str | None:
        if self.record.get("state") not in STATES:
            return DAMAGED
        return DIED if self.state != self.record["state"] else self.record.get("reason")

    @property
    def is_rebuilt(self) -> bool:
        """Release 0.1.0 kept no report of a single run."""
        return is_from_0_1(self.record) and not self.is_cell and self.state == "done"

    @property
    def outcome(self) -> str:
        """From its record alone."""
        return run_verdict(self.record) if self.state == "done" else self.state

    @cached_property
    def report(self) -> Report | None:
        if not self.is_rebuilt:
            return stored_report(self.store, self.key)
        from mansu.jobs.release_0_1 import rebuilt_run

        return rebuilt_run(self.store, self.record).report

    @property
    def verdict(self) -> str | None:
        if not self.report:
            return None
        return "outdated" if outdated(self.report) else str(self.report["verdict"])

    @property
    def config(self) -> dict[str, Any]:
        return dict((self.report or self.record).get("config", {}))

    @property
    def link(self) -> str | None:
        """To its flow run in Prefect."""
        link = str(self.record.get("link"))
        return link if link.startswith(("http://", "https://")) else None

    def steps(self) -> Iterator[Step]:
        start, finished = 0.0, (self.report or self.record).get("steps", [])
        for step in finished:
            yield Step(step["name"], start, step["seconds"], "cached" if step["cached"] else "done")
            start += step["seconds"]
        current = {} if self.report else self.record.get("current", {})
        if current and current["name"] not in [step["name"] for step in finished]:
            idle = 0 if self.state == "running" else seconds_since(self.record["heartbeat"])
            spent = seconds_since(current["started"]) - idle if "started" in current else 0
            yield Step(current["name"], start, max(0, spent), self.state)

    def seconds_left(self, others: Iterable["Run"]) -> float | None:
        """By how long the steps that it has left took in the longest finished run of the same job and model."""

        def kind(run: Run) -> tuple[object, ...]:
            return run.record.get("job"), *map(run.record.get("config", {}).get, ("model", "method"))

        if not (alike := [run for run in others if run.state == "done" and kind(run) == kind(self)]):
            return None
        usual = max((run.record["steps"] for run in alike), key=lambda steps: sum(each["seconds"] for each in steps))
        finished = {step["name"] for step in self.record["steps"]}
        spent = seconds_since(self.record.get("current", {}).get("started", self.record["heartbeat"]))
        left = sum(step["seconds"] for step in usual if step["name"] not in finished) - spent
        return float(left) if left > 0 else None
