"""What a sweep would do: each cell, and which of its steps the store has. Nothing is computed or stored."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from mansu.jobs import CONFIGS, check_inputs
from mansu.loading import build_config
from mansu.sweeps.planning import Cell, Sweep
from mansu.sweeps.start import survey
from mansu_core.errors import InputError, listed
from mansu_core.scratch import scratch_folder
from mansu_tasks.dry_store import DryStore, NotComputedError
from mansu_tasks.filesystem import FileSystem, StoreError
from mansu_tasks.store import Artifact

if TYPE_CHECKING:
    from mansu_tasks.step import Done

#: A longer list of steps is cut short.
SHOWN = 14


def dry_run(sweep: Sweep, on_pool: bool) -> Iterator[str]:
    store, names = DryStore(sweep.store), sweep.names()
    try:
        quick = FileSystem(sweep.store, patient=False)
        described = quick.get("store.json")
        store.check_vacant(quick.names(""))
    except StoreError as error:
        raise InputError(str(error)) from None
    if described is not None:
        store.check_format(described)
    table = survey(sweep, store)
    done = set(table["cell"][table["state"] == "done"])
    yield f"{len(names)} cells, of which {len(done)} are done."
    # A step's key holds the device, and the workers' may not be this machine's.
    example = store.find(min(done)) if on_pool and done else None
    workers = store.read_json(example, "cell.json") if example else None
    for cell in sweep.cells.values():
        if cell.id in done or described is None:
            yield f"{names[cell.id]}: {'done, every step is cached' if cell.id in done else 'no step is cached'}"
        else:
            yield f"{names[cell.id]}:\n" + _walk(store, cell, workers)


def _walk(store: DryStore, cell: Cell, workers: dict[str, Any] | None) -> str:
    from mansu.run import make_job

    settings = cell.config | {"out": "-", "store": store.url}
    if workers:
        settings |= {key: workers[key] for key in ("device", "compute_dtype") if settings[key] == "auto"}
    if cell.job == "unlearn":
        settings["evaluation.require_known"] = False
    checked = check_inputs(build_config(CONFIGS[cell.job], None, settings))
    steps: dict[bool, list[str]] = {True: [], False: []}

    def finished(done: "Done") -> Artifact:
        steps[done.cached].append(done.name)
        return done.artifact

    ending = ""
    try:
        work = checked.prepare(make_job(checked.config, store, checked.open_model(), here=False))
        with scratch_folder() as folder, suppress(NotComputedError):
            work.run_steps(folder, finished)
    except InputError as error:
        ending = f"\n    would fail: {error}"

    later = ", and what follows" if steps[False] else ""
    return f"    cached: {listed(steps[True], SHOWN)}\n    to run: {listed(steps[False], SHOWN)}{later}{ending}"
