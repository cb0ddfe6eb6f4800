"""How a sweep stands: whether it is running, how long it has left, what broke, and how to resume it."""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from mansu.dashboard.view import counts_of
from mansu.runtime import typed_in
from mansu.sweeps.gate import regressions
from mansu.sweeps.ranking import labels
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.leases import is_alive, read_record
from mansu_tasks.store.sweep_tables import heartbeat_place, refreshed, saved_table


class Cause(NamedTuple):
    reason: str
    steps: list[str]
    #: Each cell's id and its values on the axes.
    cells: list[tuple[str, str]]


@dataclass(frozen=True)
class Progress:
    store: Store
    table: pd.DataFrame
    #: That of the process that runs it. It is empty if there is none.
    heartbeat: dict[str, Any]

    @classmethod
    def of(cls, store: Store, name: str) -> "Progress":
        table = refreshed(store, saved_table(store, name))
        heartbeat = read_record(store, heartbeat_place(name)) or {}
        return cls(store, table, heartbeat if is_alive(heartbeat) else {})

    @property
    def name(self) -> str:
        return str(self.table.attrs["name"])

    @cached_property
    def counts(self) -> dict[str, int]:
        return counts_of(self.table)

    @cached_property
    def done(self) -> int:
        return int((self.table["state"] == "done").sum())

    @property
    def state(self) -> str:
        if self.done == len(self.table):
            return "finished"
        if "running" in self.counts or self.heartbeat:
            return "running"
        if self.table.attrs.get("cancelled"):
            return "cancelled"
        return "stopped" if "waiting" in self.counts or not self.table.attrs["ended"] else "ended with errors"

    @cached_property
    def running(self) -> pd.DataFrame:
        return self.table[self.table["state"] == "running"].drop_duplicates("cell")

    @property
    def seconds_left(self) -> float | None:
        """If the other cells take as long as the finished ones did, on as many workers as are busy now."""
        cells = self.table.drop_duplicates("cell")
        if not {"seconds", "started"} <= set(cells) - set(cells.attrs["axes"]) or cells["seconds"].isna().all():
            return None
        usual, spent = cells["seconds"].mean(), (pd.Timestamp.now("UTC") - self.running["started"]).dt.total_seconds()
        # A finished cell whose steps were cached says too little, which one that has run for longer puts right.
        usual = pd.concat([cells["seconds"], spent[spent > usual]]).mean()
        rests = (usual - spent).clip(lower=0.1 * usual)
        work = usual * (cells["state"] == "waiting").sum() + rests.sum()
        return float(max([work / max(1, len(rests)), *rests]))

    @cached_property
    def causes(self) -> list[Cause]:
        """The commonest first. Reasons that differ only in their numbers are one cause."""
        broken = self.table[self.table["state"].isin(["failed", "crashed"])].drop_duplicates("cell")
        reasons, names = broken["reason"].fillna("No reason was recorded."), labels(broken, self.table.attrs["axes"])
        found: dict[str, Cause] = {}
        for cell, name, reason, step in zip(broken["cell"], names, reasons, broken["step"].fillna(""), strict=True):
            cause = found.setdefault(re.sub(r"\d+(\.\d+)?", "0", reason), Cause(reason, [], []))
            cause.cells.append((cell, name))
            cause.steps.extend({step} - {"", *cause.steps})
        return sorted(found.values(), key=lambda cause: -len(cause.cells))

    @cached_property
    def regressions(self) -> list[dict[str, str]]:
        return regressions(self.table)

    @property
    def resume(self) -> str:
        about = self.table.attrs
        flags = ["--store", self.store.url, *(["--pool", about["pool"]] if about.get("pool") else [])]
        if "file" not in about:
            return shlex.join(["mansu", "sweep", "FILE", *flags])
        return typed_in(about["folder"], ["sweep", about["file"], *flags])
