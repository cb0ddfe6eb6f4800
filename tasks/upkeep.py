"""Finding damage in the store, and finding what can be deleted from it."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from mansu_core.errors import InputError, MansuError
from mansu_tasks.cells import for_each, save_table, saved_table, sweep_names, table_place, with_lines
from mansu_tasks.liveness import CLAIM, is_alive, read_record
from mansu_tasks.runs import cell_record, is_running
from mansu_tasks.snapshots import NAME as SNAPSHOT
from mansu_tasks.store import Artifact, Store

MANIFEST = "manifest.json"
#: A run stores its inputs a little before its record names them.
GRACE_SECONDS = 3600
Record = dict[str, Any]


def _by_key(store: Store) -> dict[str, dict[str, int]]:
    """The size of each file in each step's folder."""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for name, size in store.listing("steps").items():
        key, _, rest = name.partition("/")
        found[key][rest] = size
    return found


def _runs(store: Store) -> dict[str, Record]:
    names = [f"runs/{name}" for name in store.listing("runs") if name.endswith(".json")]
    return for_each(lambda name: read_record(store, name) or {}, names)


def _keys_of(record: Record) -> set[str]:
    steps = [*record.get("steps", []), record.get("current", {})]
    keys = [*record.get("inputs", []), *record.get("uploads", {}).values(), *record.get("keys", []), record.get("cell")]
    return {key for key in (*keys, *(step.get("key") for step in steps)) if key}


def _cell_result(store: Store, cell: str) -> Record:
    result = store.find(cell)
    return store.read_json(result, "cell.json") if result else {}


def verify(store: Store) -> tuple[int, list[str]]:
    """How many results were read in full, and a line for each thing that is damaged."""
    keys = {key for key, files in _by_key(store).items() if MANIFEST in files}
    manifests, intact = for_each(store.manifest, sorted(keys)), for_each(store.find, keys)
    damage = [
        f"steps/{key}: " + (f"a file of the result of `{manifest.get('name')}`" if manifest else "the manifest")
        for key, manifest in manifests.items()
        if not intact[key]
    ]
    for key, manifest in manifests.items():
        if manifest and manifest.get("name") == "cell" and (lost := _keys_of(_cell_result(store, key)) - keys):
            damage.append(f"steps/{key}: the cell has lost the results of {len(lost)} of its steps")
    damage += [f"{name}: the run's record" for name, record in _runs(store).items() if not record]
    for name in sweep_names(store):
        try:
            saved_table(store, name)
        except MansuError:
            damage.append(f"{table_place(name)}: the sweep's table")
    return len(keys), damage


@dataclass
class Garbage:
    #: For each kind of garbage, the size of each file.
    files: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    #: Purged cells, which their sweeps will show as waiting.
    cells: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def delete(self, store: Store) -> None:
        names = [name for files in self.files.values() for name in files]
        # Manifests first, so that no result is ever visible in part. Records last, so that a purge can be repeated.
        manifests = {name for name in names if name.endswith(MANIFEST)}
        results = {name for name in names if name.startswith("steps/")}
        for group in (manifests, results - manifests, set(names) - results - manifests):
            for_each(store.remove, group)
        for name in names if store.local else ():
            with suppress(OSError):
                os.removedirs(os.path.dirname(store.path(name)))
        for name in sweep_names(store) if self.cells else ():
            save_table(store, with_lines(saved_table(store, name), {cell: {"state": "waiting"} for cell in self.cells}))


def find_garbage(store: Store, purge: Sequence[str]) -> Garbage:
    """`purge` names runs, cells or sweeps. What they share with any other stays."""
    steps, runs, garbage = _by_key(store), _runs(store), Garbage()
    tables = {name: saved_table(store, name) for name in sweep_names(store)}
    kept_tables = [table for name, table in tables.items() if name not in purge]
    listed = {cell for table in tables.values() for cell in table["cell"]} | {
        r["cell"] for r in runs.values() if "cell" in r
    }
    doomed: set[str] = set()
    for target in purge:
        if target in tables:
            garbage.files["purged"][table_place(target)] = 0
            garbage.cells |= set(tables[target]["cell"]) - {cell for table in kept_tables for cell in table["cell"]}
            continue
        matches = [cell for cell in listed if cell.startswith(target)] + [
            n for n in runs if n.startswith(f"runs/{target}")
        ]
        if len(matches) != 1 or len(target) < 6:
            raise InputError(
                f"`{target}` is not a sweep's name, nor the id of one run or cell (6 characters at least)."
            )
        doomed.add(match := matches[0])
        if cell := runs[match].get("cell") if match in runs else match:
            garbage.cells.add(cell)
    doomed = {name for name, record in runs.items() if name in doomed or record.get("cell") in garbage.cells}
    if any(is_running(runs[name]) for name in doomed):
        raise InputError("A run that is to be purged is still running. Stop it first.")

    users = {name: _keys_of(record) for name, record in runs.items() if name not in doomed}
    for table in kept_tables:
        # A cell that has not started has no record to name its files.
        if not table["state"].eq("done").all() and not table.attrs["ended"]:
            users[table_place(table.attrs["name"])] = set(table.attrs["uploads"])
    others = for_each(lambda cell: _cell_result(store, cell), listed - garbage.cells)
    users |= {f"cell {cell[:10]}": {cell, *_keys_of(about)} for cell, about in others.items()}
    used = set().union(*users.values())
    unwanted = garbage.cells.union(*(_keys_of(runs[name]) for name in doomed))
    unwanted.update(*(tables[name].attrs["uploads"] for name in purge if name in tables))
    garbage.files["purged"] |= dict.fromkeys([*doomed, *map(cell_record, garbage.cells)], 0)

    def sort(key: str) -> list[tuple[str, str]]:
        return list(_spare(store, key, steps[key], key in used, key in unwanted))

    for key, spare in for_each(sort, steps).items():
        for kind, name in spare:
            garbage.files[kind][f"steps/{key}/{name}"] = steps[key][name]
    if shared := {key for key in unwanted & used if (store.manifest(key) or {}).get("sensitive")}:
        holders = sorted(name.removesuffix(".json") for name, keys in users.items() if keys & shared)
        garbage.notes.append(
            f"{len(shared)} sensitive results stay, because {len(holders)} others use them: {', '.join(holders[:10])}"
            f"{' and more' * (len(holders) > 10)}. Purge those too to remove them."
        )
    return garbage


def _spare(store: Store, key: str, files: dict[str, int], used: bool, unwanted: bool) -> Iterator[tuple[str, str]]:
    """The kind of garbage and the name, for each of one step's files that can go."""
    claims = [read_record(store, f"steps/{key}/{name}") or {} for name in files if name.startswith(CLAIM)]
    if any(map(is_alive, claims)):
        return
    manifest = store.manifest(key)
    if not used and (
        unwanted or (manifest and time.time() - datetime.fromisoformat(manifest["created"]).timestamp() > GRACE_SECONDS)
    ):
        yield from (("purged" if unwanted else "used by no run", name) for name in files)
        return
    # Without a manifest, a snapshot is what a resume goes on from.
    needed = (
        {MANIFEST, *(f"{Artifact.of(manifest).attempt}/{n}" for n in manifest["checksums"])} if manifest else {SNAPSHOT}
    )
    yield from (("abandoned", name) for name in files.keys() - needed)
