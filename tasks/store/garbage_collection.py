"""What can be deleted from a store: abandoned attempts, results that nothing uses, and what is to be purged."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from mansu_core.errors import InputError, listed
from mansu_tasks.store.artifacts import Artifact
from mansu_tasks.store.filesystem import StoreError, for_each
from mansu_tasks.store.inventory import MANIFEST, Inventory, keys_of
from mansu_tasks.store.leases import LEASE, is_alive, read_record
from mansu_tasks.store.runs import cell_record, is_running, run_record
from mansu_tasks.store.snapshots import NAME as SNAPSHOT
from mansu_tasks.store.sweep_tables import cancellation_place, heartbeat_place, table_place, with_lines, write_table

#: A longer list of ids is cut short.
SHOWN = 10


@dataclass
class Targets:
    """What a purge removes."""

    sweeps: set[str] = field(default_factory=set)
    cells: set[str] = field(default_factory=set)
    runs: set[str] = field(default_factory=set)
    #: The places of the sweeps' tables.
    tables: set[str] = field(default_factory=set)


class Garbage:
    """`purge` names runs, cells or sweeps, and every run that started `before` a moment is purged with them, but for a
    sweep's latest. What they share with any other stays, and `notes` says so."""

    def __init__(self, held: Inventory, purge: Sequence[str], before: datetime | None = None) -> None:
        self.held, self.store = held, held.store
        self.targets, self.notes = _targets(held, purge, before), list[str]()
        #: For each kind of garbage, the size of each file.
        self.files: dict[str, dict[str, int]] = defaultdict(dict)
        users, unwanted = self._users(), self._unwanted()
        used = set().union(*users.values())
        #: The results that go as a whole.
        self.keys = (held.steps.keys() | unwanted) - used
        for key, spare in for_each(lambda key: list(self._spare(key, key in unwanted)), held.steps).items():
            for kind, name in spare:
                self.files[kind][f"steps/{key}/{name}"] = held.steps[key][name]
            if not spare:
                self.keys.discard(key)
        records = [*map(run_record, self.targets.runs), *map(cell_record, self.targets.cells)]
        #: A sweep removes its own heartbeat, so only its old versions may be left.
        self.signals = {
            place(sweep) for sweep in self.targets.sweeps for place in (cancellation_place, heartbeat_place)
        }
        records += [*self.targets.tables, *filter(self.store.get, self.signals)]
        # A chain's links stay while any of its requests does, or an older one could be taken for the newest.
        staying = held.steps.keys() - self.keys
        ended = (links for links in held.chains.values() if staying.isdisjoint(link.ledger for link in links))
        records += [link.place for links in ended for link in links]
        self.files["purged"] |= dict.fromkeys(records, 0)
        self._note_what_stays(users, unwanted - self.keys)

    def _users(self) -> dict[str, set[str]]:
        """The results of each run, cell and sweep that stays, by the name that would purge it."""
        held, targets = self.held, self.targets
        users = {cell[:10]: keys for cell, keys in held.cells.items() if cell not in targets.cells}
        users |= {run[:10]: keys_of(r) for run, r in held.runs.items() if run not in targets.runs and "cell" not in r}
        for sweep in held.sweeps.keys() - targets.sweeps:
            # A cell that has not started has no record to name its files.
            unfinished = (table for table in held.tables(sweep, without=targets.tables) if not table.attrs["ended"])
            users[sweep] = {key for table in unfinished for key in table.attrs["uploads"]}
        return users

    def _unwanted(self) -> set[str]:
        held, targets = self.held, self.targets
        return set().union(
            *(held.cells[cell] for cell in targets.cells | held.cells_of(*targets.sweeps)),
            *(keys_of(held.runs[run]) for run in targets.runs),
            *(table.attrs["uploads"] for table in held.tables(*targets.sweeps)),
        )

    def _spare(self, key: str, purged: bool) -> Iterator[tuple[str, str]]:
        """The kind of garbage and the name, for each of one step's files that can go."""
        files = self.held.steps[key]
        leases = [read_record(self.store, f"steps/{key}/{name}") or {} for name in files if name.startswith(LEASE)]
        if any(map(is_alive, leases)):
            return
        manifest = self.store.manifest(key)
        if key in self.keys:
            yield from (("purged" if purged else "used by no run" if manifest else "abandoned", name) for name in files)
            return
        # Without a manifest, a snapshot is what a resume goes on from.
        own = {f"{Artifact.of(manifest).attempt}/{name}" for name in manifest["checksums"]} if manifest else set()
        yield from (("abandoned", name) for name in files.keys() - ({MANIFEST, *own} if manifest else {SNAPSHOT}))

    def _note_what_stays(self, users: dict[str, set[str]], staying: set[str]) -> None:
        manifests = for_each(self.store.manifest, staying & self.held.steps.keys())
        if shared := {key for key, manifest in manifests.items() if not manifest or manifest.get("sensitive")}:
            holders = sorted(name for name, keys in users.items() if keys & shared)
            self.notes.append(
                f"{len(shared)} sensitive results stay, because {len(holders)} others use them: "
                f"{listed(holders, SHOWN)}. Purge those too to remove them."
            )
        if unlisted := sorted(cell[:10] for cell in _unlisted_cells(self.held) - self.targets.cells):
            self.notes.append(
                f"{len(unlisted)} cells are in no sweep's table, and keep their rows: {listed(unlisted, SHOWN)}. "
                "They are from runs whose tables were replaced or damaged. Purge them by their ids."
            )

    def delete(self) -> None:
        store, names = self.store, {name for files in self.files.values() for name in files}
        # Manifests first, so that no result is ever visible in part. Records last, so that a purge can be repeated.
        manifests = {name for name in names if name.endswith(MANIFEST)}
        results = {name for name in names if name.startswith("steps/")}
        for group in (manifests, results - manifests, names - results):
            for_each(store.remove, group)
        for name in names if store.local else ():
            with suppress(OSError):
                os.removedirs(os.path.dirname(store.path(name)))
        waiting = {cell: {"state": "waiting"} for cell in self.targets.cells}
        for sweep in self.held.sweeps.keys() - self.targets.sweeps:
            for place, table in self.held.sweeps[sweep].items():
                if table is not None and place not in names and table["cell"].isin(list(waiting)).any():
                    write_table(store, place, with_lines(table, waiting))
        try:
            if erased := names | self.signals:
                store.erase_versions(lambda name: name in erased or name.removeprefix("steps/")[:64] in self.keys)
        except StoreError as error:
            self.notes.append(f"{error} If the bucket has versioning, it still holds what was deleted.")


def _unlisted_cells(held: Inventory) -> set[str]:
    return held.cells.keys() - held.cells_of(*held.sweeps)


def _old_tables(held: Inventory, before: str) -> Iterator[str]:
    """A table without a date stays, and so does the latest, or every one if that is damaged."""
    for sweep, tables in held.sweeps.items():
        if (latest := tables.get(table_place(sweep))) is not None:
            for place, table in tables.items():
                about = latest.attrs if table is None else table.attrs
                if about.get("started", before) < before and about["run"] != latest.attrs.get("run"):
                    yield place


def _old_runs(held: Inventory, before: str) -> set[str]:
    """Those that are not a cell's. A deletion request is still needed however old it is."""
    own = {run: record for run, record in held.runs.items() if "cell" not in record and not is_running(record)}
    own = {run: record for run, record in own.items() if (record.get("job"), record.get("state")) != ("forget", "done")}
    return {run for run, record in own.items() if record.get("started", before) < before}


def _targets(held: Inventory, purge: Sequence[str], before: datetime | None) -> Targets:
    targets = Targets(sweeps=held.sweeps.keys() & set(purge))
    kept = held.sweeps.keys() - targets.sweeps
    targets.tables = {place for sweep in targets.sweeps for place in held.sweeps[sweep]}
    if before:
        targets.tables |= set(_old_tables(held, moment := before.isoformat(timespec="seconds")))
        targets.runs = _old_runs(held, moment)
    targets.cells = held.cells_of(*held.sweeps) - held.cells_of(*kept, without=targets.tables)

    def lost_runs(sweep: str) -> bool:
        """Release 0.1.0 replaced a sweep's table with the next run's, and its tables have no `run`."""
        return any(table is None or "run" not in table.attrs for table in held.sweeps[sweep].values())

    if any(map(lost_runs, targets.sweeps)) and not any(map(lost_runs, kept)):
        targets.cells |= _unlisted_cells(held)
    for start in sorted(set(purge) - targets.sweeps):
        found = [each for each in (*held.cells, *held.runs) if each.startswith(start)]
        if len(found) != 1 or len(start) < 6:
            raise InputError(f"`{start}` is not a sweep's name, nor the id of one run or cell (6 characters at least).")
        if cell := held.runs[found[0]].get("cell") if found[0] in held.runs else found[0]:
            targets.cells.add(cell)
        else:
            targets.runs.add(found[0])
    targets.runs |= {run for run, record in held.runs.items() if record.get("cell") in targets.cells}
    if any(is_running(held.runs[run]) for run in targets.runs):
        raise InputError("A run that is to be purged is still running. Stop it first.")
    return targets
