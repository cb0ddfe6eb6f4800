"""What a sweep would do: each cell, and which of its steps the store has. Nothing is computed or stored."""

from collections.abc import Iterator
from typing import Any

from mansu.jobs import JOBS
from mansu.jobs.dry_run import steps_text, walk
from mansu.loading import build_config
from mansu.sweeps.planning import Cell, Sweep
from mansu.sweeps.start import survey
from mansu_core.errors import InputError
from mansu_tasks.store.artifacts import DryStore
from mansu_tasks.store.filesystem import FileSystem, StoreError


def dry_run_lines(sweep: Sweep, on_pool: bool) -> Iterator[str]:
    store, names = DryStore(sweep.store), sweep.names()
    try:
        quick = FileSystem(sweep.store, patient=False)
        store.check_vacant(quick.names(""))
        if (described := quick.get("store.json")) is not None:
            store.check_format(described)
    except StoreError as error:
        raise InputError(str(error)) from None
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
    from mansu.jobs.run import make_context

    settings = cell.config | {"out": "-", "store": store.url}
    if workers:
        settings |= {key: workers[key] for key in ("device", "compute_dtype") if settings[key] == "auto"}
    spec, ending = JOBS[cell.job], ""
    config, inputs = spec.read(build_config(spec.config, None, settings), {})
    steps: list[dict[str, Any]] = []
    try:
        walk(
            spec.prepare(config, make_context(config, store, spec.open_base(config), here=False), inputs), steps.append
        )
    except InputError as error:
        ending = f"\n    would fail: {error}"
    return steps_text(steps) + ending
