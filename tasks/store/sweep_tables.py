"""A sweep's table: a line for each cell, with its axes, its state and its metrics.

The sweep saves the table as it goes. A reader brings it up to date from the records of the cells that were
not done by then, so a finished sweep of any size is one read.
"""

import io
import json
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from mansu_core.digests import sha256
from mansu_core.errors import InputError, MansuError
from mansu_tasks.store.artifacts import Artifact, Store, is_plain
from mansu_tasks.store.filesystem import for_each
from mansu_tasks.store.leases import is_alive, read_record
from mansu_tasks.store.runs import cell_record

SCHEMA = 1
STATES = ("waiting", "running", "done", "failed", "crashed", "cancelled")
#: Every column that is neither an axis nor a metric.
TEXTS = ("state", "verdict", "step", "reason", "run", "link")
FIXED = ("sweep", "job", "cell", *TEXTS, "schema_version")
#: Of the run that finished the cell. An axis may have one of these names, and then takes the column.
TIMES = ("started", "finished", "seconds")
DIED = "Its process died, or its heartbeat stopped."
DAMAGED = "Its record in the store is damaged."
Line = dict[str, Any]


class Shared(dict[str, str]):
    """A part of a table's `attrs` that has an entry for each cell, and is never changed. pandas deep-copies `attrs` in
    every operation, which would take most of the time on a large sweep."""

    def __deepcopy__(self, _: object) -> "Shared":
        return self


def finished_line(store: Store, cell: str, verify: bool = False) -> Line | None:
    """None unless the cell's result is intact or, with `verify`, the result of each of its steps is too. On a bucket,
    where each file is a request, only `verify` reads the reports beside the line's own file."""
    if not (manifest := store.manifest(cell)) or ((verify or store.local) and not store.find(cell)):
        return None
    result = Artifact.of(manifest)
    if sha256(data := store.get(result.place("cell.json")) or b"") != result.checksums.get("cell.json"):
        return None
    about = json.loads(data)
    if verify and not all(map(store.find, dict.fromkeys([*about["keys"], *about["uploads"].values()]))):
        store.remove(f"steps/{cell}/manifest.json")
        return None
    line = {key: about.get(key) for key in ("verdict", "run", "link", "started", "seconds")}
    return {"state": "done", "finished": manifest["created"], **line, **about["figures"]}


def current_line(store: Store, cell: str) -> Line:
    if (record := read_record(store, cell_record(cell))) is None:
        return {"state": "waiting"}
    if record.get("state") not in STATES:
        return finished_line(store, cell) or {"state": "crashed", "reason": DAMAGED}
    if record.get("state") == "done":
        return finished_line(store, cell) or {"state": "waiting"}
    state, reason = record.get("state"), record.get("reason")
    if state == "running" and not is_alive(record):
        state, reason = "crashed", DIED
    return record_line(record | {"state": state, "reason": reason})


def record_line(record: Mapping[str, Any]) -> Line:
    """Of a cell that is not done."""
    own = {key: record.get(key) for key in ("state", "reason", "link", "started")}
    return own | {"step": record.get("current", {}).get("name"), "run": record.get("id")}


def line_outcome(line: Line) -> str:
    """Its verdict, or its state if it has none yet."""
    return str(line["verdict"] if line["state"] == "done" else line["state"])


def with_lines(table: pd.DataFrame, lines: Mapping[str, Line]) -> pd.DataFrame:
    """The table with these cells' states and metrics replaced."""
    if not lines:
        return table
    kept = ["sweep", "job", "cell", *table.attrs["axes"], "schema_version"]
    changed = table["cell"].isin(list(lines))
    rows = [lines[row["cell"]] | row for row in table.loc[changed, kept].to_dict("records")]
    parts = [table[~changed], make_table(rows, table.attrs).set_axis(table.index[changed])] if rows else [table]
    return make_table(pd.concat([part for part in parts if len(part)]).sort_index(), table.attrs)


def make_table(rows: list[dict[Any, Any]] | pd.DataFrame, about: Mapping[Any, Any]) -> pd.DataFrame:
    table = pd.DataFrame(rows).assign(schema_version=SCHEMA)
    times = [name for name in TIMES if name not in about["axes"]]
    first = ["sweep", "job", "cell", *about["axes"], *TEXTS, *times]
    table = table.reindex(columns=[*first, *sorted(set(table.columns) - set(first))]).astype(
        dict.fromkeys(TEXTS, "string")
    )
    for name in times:
        table[name] = table[name].astype(float) if name == "seconds" else _moments(table[name])
    table.attrs = dict(about)
    return table


def _moments(column: pd.Series) -> pd.Series:
    return pd.to_datetime(column.astype(object), utc=True, format="ISO8601").astype("datetime64[us, UTC]")


def metric_columns(table: pd.DataFrame, headlines: Iterable[str] = ()) -> list[str]:
    """The headline ones first."""
    names = [name for name in table.columns if name not in (*FIXED, *TIMES, *table.attrs["axes"])]
    return list(dict.fromkeys([*(name for name in headlines if name in names), *names]))


def refreshed(store: Store, table: pd.DataFrame) -> pd.DataFrame:
    settled = ["done", "failed"] if table.attrs["ended"] else ["done"]
    unsettled = set(table["cell"][~table["state"].isin(settled)])
    recorded = {name.removesuffix(".json") for name in store.listing("cells")} if unsettled else set()
    lines = for_each(lambda cell: current_line(store, cell), unsettled & recorded)
    # A cancelled cell's process may have been killed before it could say why.
    cancelled = set(table["cell"][table["state"] == "cancelled"])
    stopped = {cell for cell in cancelled & lines.keys() if lines[cell]["state"] not in ("running", "done")}
    return with_lines(table, {cell: line for cell, line in lines.items() if cell not in stopped})


def table_place(sweep: str) -> str:
    return f"sweeps/{sweep}.parquet"


def history_place(sweep: str, run: str) -> str:
    return f"history/{sweep}/{run}.parquet"


def cancellation_place(sweep: str) -> str:
    """It holds the id of the latest run that was cancelled."""
    return f"sweeps/{sweep}.cancelled"


def heartbeat_place(sweep: str) -> str:
    """It is there while a process runs the sweep, and names the workers that this has seen."""
    return f"sweeps/{sweep}.heartbeat"


def write_table(store: Store, place: str, table: pd.DataFrame) -> None:
    store.write(place, table.to_parquet(index=False, write_page_checksum=True))


def save_table(store: Store, table: pd.DataFrame) -> None:
    """As this run's own table, which stays, and as the sweep's latest."""
    sweep = table.attrs["name"]
    for place in (history_place(sweep, table.attrs["run"]), table_place(sweep)):
        write_table(store, place, table)


def keep_undated_table(store: Store, sweep: str) -> None:
    """Release 0.1.0 wrote only the latest table, which is about to be replaced."""
    if (table := table_at(store, table_place(sweep))) is not None and "run" not in table.attrs:
        write_table(store, history_place(sweep, f"0-{sha256(''.join(table['cell']).encode())[:8]}"), table)


def table_at(store: Store, place: str) -> pd.DataFrame | None:
    """None if it is missing or damaged."""
    data = store.get(place)
    try:
        table = pd.read_parquet(io.BytesIO(data or b""), page_checksum_verification=True)
        table.attrs["passed"] = Shared(table.attrs.get("passed", {}))
        named = table.attrs["name"] == place.split("/")[1].removesuffix(".parquet" * place.startswith("sweeps/"))
        return table if named and all(map(is_plain, table["cell"])) else None
    except (pa.ArrowException, OSError, KeyError, ValueError):
        return None


def saved_table(store: Store, sweep: str) -> pd.DataFrame:
    if is_plain(sweep) and (table := table_at(store, table_place(sweep))) is not None:
        return table
    if sweep not in (names := sweep_names(store)):
        raise InputError(f"The store has no sweep `{sweep}`. It has: {', '.join(names) or 'none'}.")
    raise MansuError(f"The table of the sweep `{sweep}` is damaged. Run the sweep again to rebuild it.")


def table_places(store: Store) -> dict[str, list[str]]:
    """For each sweep, where its runs' tables are, from the first to the latest, and then where its latest is."""
    places: dict[str, list[str]] = {}
    for name in sorted(name for name in store.listing("history") if name.count("/") == 1 and name.endswith(".parquet")):
        places.setdefault(name.partition("/")[0], []).append(f"history/{name}")
    for sweep in sweep_names(store):
        places.setdefault(sweep, []).append(table_place(sweep))
    return places


def sweep_history(store: Store, sweep: str, most: int = 0) -> list[pd.DataFrame]:
    """The table of each run of a sweep, or of the `most` recent, as that run left it. The latest is last, and is
    brought up to date."""
    latest = refreshed(store, saved_table(store, sweep))
    tables = for_each(lambda place: table_at(store, place), table_places(store)[sweep][:-1][-most:]).values()
    return [*(t for t in tables if t is not None and t.attrs.get("run") != latest.attrs.get("run")), latest]


def sweep_names(store: Store) -> list[str]:
    return sorted(name.removesuffix(".parquet") for name in store.listing("sweeps") if name.endswith(".parquet"))


def load_tables(store: Store, sweep: str | None) -> dict[str, pd.DataFrame]:
    if not (names := [sweep] if sweep else sweep_names(store)):
        raise InputError(f"The store {store.url} has no sweep.")
    return {name: refreshed(store, saved_table(store, name)) for name in names}
