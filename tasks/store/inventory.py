"""What a store holds, and what is damaged in it."""

import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Any

import pandas as pd

from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.chains import read_chains
from mansu_tasks.store.filesystem import for_each
from mansu_tasks.store.runs import read_runs, run_record
from mansu_tasks.store.sweep_tables import table_at, table_places

MANIFEST = "manifest.json"
#: The names that mansu writes under `steps/`. Anything else there is someone's own, and is never touched.
OURS = re.compile(
    r"([0-9a-f]{64})/([0-9a-f]{32}/.+|(?:manifest\.json|claim-\d+\.json|snapshot\.zip)(?:\.partial-\w+)?)"
)
Record = dict[str, Any]


def keys_of(record: Record) -> set[str]:
    """The results that a run's record, or a cell's result, names. Release 0.1.0 stored each run's `inputs` too."""
    steps = [*record.get("steps", []), record.get("current", {})]
    keys = [*record.get("inputs", []), *record.get("uploads", {}).values(), *record.get("keys", []), record.get("cell")]
    return {key for key in (*keys, *(step.get("key") for step in steps)) if key}


class Inventory:
    def __init__(self, store: Store) -> None:
        self.store = store
        # A link is written after its ledger, so the ledger of each that is read here is listed below.
        self.chains = read_chains(store)
        # The results are listed first. A record or a table names a result before it is written, so whatever is
        # listed here and is in use is named by what is read next.
        #: The size of each file in each step's folder.
        self.steps: dict[str, dict[str, int]] = defaultdict(dict)
        for name, size in store.listing("steps").items():
            if match := OURS.fullmatch(name):
                self.steps[match[1]][match[2]] = size
        self.runs = read_runs(store)
        #: For each sweep, each of its tables by its place. A damaged one is None.
        self.sweeps: dict[str, dict[str, pd.DataFrame | None]] = {
            sweep: for_each(lambda place: table_at(store, place), places)
            for sweep, places in table_places(store).items()
        }

    def tables(self, *sweeps: str, without: Collection[str] = ()) -> list[pd.DataFrame]:
        """`without` has the places of tables to leave out."""
        placed = (entry for sweep in sweeps for entry in self.sweeps[sweep].items())
        return [table for place, table in placed if table is not None and place not in without]

    def cells_of(self, *sweeps: str, without: Collection[str] = ()) -> set[str]:
        return {cell for table in self.tables(*sweeps, without=without) for cell in table["cell"]}

    @cached_property
    def cells(self) -> dict[str, set[str]]:
        """Every cell that is listed or has run, and the results that it used."""
        found = for_each(
            self._result_keys, self.cells_of(*self.sweeps) | {r.get("cell", "") for r in self.runs.values()}
        )
        for record in self.runs.values():
            found[record.get("cell", "")] |= keys_of(record)
        return {cell: {cell, *keys} for cell, keys in found.items() if cell}

    def _result_keys(self, cell: str) -> set[str]:
        result = self.store.find(cell) if cell in self.steps else None
        return keys_of(self.store.read_json(result, "cell.json")) if result else set()

    def damage(self) -> tuple[int, list[str]]:
        """How many results were read in full, and a line for each thing that is damaged."""
        keys = sorted(key for key, files in self.steps.items() if MANIFEST in files)
        manifests, intact = for_each(self.store.manifest, keys), for_each(self.store.find, keys)
        damage = [
            f"steps/{key}: " + (f"a file of the result of `{manifest.get('name')}`" if manifest else "the manifest")
            for key, manifest in manifests.items()
            if not intact[key]
        ]
        for key, manifest in manifests.items():
            if manifest and manifest.get("name") == "cell" and (lost := self._result_keys(key) - manifests.keys()):
                damage.append(f"steps/{key}: the cell has lost the results of {len(lost)} of its steps")
        damage += [f"{run_record(run)}: the run's record" for run, record in self.runs.items() if not record]
        links = (link for chain in self.chains.values() for link in chain)
        damage += [f"{link.place}: a link of a chain of requests" for link in links if not link.record]
        tables = (entry for own in self.sweeps.values() for entry in own.items())
        return len(keys), damage + [f"{place}: the sweep's table" for place, table in tables if table is None]
