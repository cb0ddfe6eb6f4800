"""The first page: every sweep, every worker and every single run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from starlette.responses import Response

from mansu.dashboard.progress import Progress
from mansu.dashboard.runs import Run, is_from_0_1
from mansu.dashboard.view import View, message_for, seconds_since
from mansu.sweeps.ranking import labels
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import StoreError, for_each
from mansu_tasks.store.leases import read_record
from mansu_tasks.store.runs import RECORD, cell_record, run_record
from mansu_tasks.store.sweep_tables import sweep_names, table_at, table_place, table_places

RUNS_A_PAGE = 25
#: In seconds. A worker reports to Prefect twice a minute, and a sweep passes that on with its own heartbeat.
SILENT = 120
#: For each store, the ids of records that are cells'. There may be very many, and each need be read only once.
_cells_runs: dict[str, set[str]] = defaultdict(set)


class Worker(NamedTuple):
    name: str
    heartbeat: str
    #: The sweep, the cell's id, its values on the axes, and its step.
    task: tuple[str, str, str, str] | None = None

    @property
    def silent(self) -> bool:
        return not self.task and seconds_since(self.heartbeat) > SILENT


def page(view: View) -> Response:
    def read(name: str) -> Progress | str:
        try:
            return Progress.of(view.store, name)
        except StoreError:
            raise
        except Exception as error:
            return message_for(error)

    found = for_each(read, sweep_names(view.store))
    sweeps = [each for each in found.values() if isinstance(each, Progress)]
    sweeps.sort(key=lambda each: (each.state == "running", each.table.attrs.get("started", "")), reverse=True)
    return view.render(
        "overview",
        sweeps=sweeps,
        damaged={name: each for name, each in found.items() if isinstance(each, str)},
        workers=workers_of(view.store, sweeps),
        repeated={name for name, places in table_places(view.store).items() if len(places) > 2},
    )


def workers_of(store: Store, sweeps: Iterable[Progress]) -> list[Worker]:
    """A line for each running cell, and for each other worker that a running sweep has seen."""
    busy: dict[str, Worker] = {}
    seen: dict[str, str] = {}
    for sweep in sweeps:
        seen |= sweep.heartbeat.get("workers", {})
        names = dict(zip(sweep.running["cell"], labels(sweep.running, sweep.table.attrs["axes"]), strict=True))
        for cell, record in for_each(lambda cell: read_record(store, cell_record(cell)) or {}, names).items():
            if "heartbeat" in record:
                task = sweep.name, cell, names[cell], record.get("current", {}).get("name", "")
                busy[cell] = Worker(record.get("worker", "unnamed"), record["heartbeat"], task)
    idle = seen.keys() - {each.name for each in busy.values()}
    return sorted([*busy.values(), *(Worker(name, seen[name]) for name in idle)], key=lambda each: each.name)


def single_runs(view: View) -> Response:
    """The overview fetches this after its first view, since a large store is slow to list."""
    store, known = view.store, _cells_runs[view.store.url]
    ids = {match[1] for name in store.names("runs") if (match := RECORD.fullmatch(name))}
    if ids - known:
        tables = for_each(lambda name: table_at(store, table_place(name)), sweep_names(store)).values()
        known.update(run for table in tables if table is not None for run in table["run"].dropna())
    records: Mapping[str, Any] = for_each(lambda run: read_record(store, run_record(run)), ids - known)
    # Release 0.1.0 replaced a sweep's table, so its earlier cells can be reached only from here.
    known.update(run for run, record in records.items() if record and "cell" in record and not is_from_0_1(record))
    listed = {run: record for run, record in records.items() if record is not None and run not in known}
    runs = [Run(store, record.get("cell", run), record) for run, record in listed.items()]
    runs.sort(key=lambda run: (run.state == "running", str(run.record.get("started", ""))), reverse=True)
    return view.render("runs", runs=runs, page=view.page(len(runs), RUNS_A_PAGE))
