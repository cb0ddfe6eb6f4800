"""One cell as a flow run, wherever it lands. Its result is its report, kept in the store under the cell's id."""

import time
from collections.abc import Collection
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from mansu.config import JobConfig
from mansu.flow_runs import cancellable, link_to, watching
from mansu.jobs import JOBS
from mansu.jobs.stored import reports_in
from mansu.loading import build_config
from mansu.sweeps.planning import Cell
from mansu_core.digests import to_json
from mansu_core.errors import InputError, MansuError
from mansu_core.models.checkpoint import stamp_of
from mansu_core.scratch import scratch_folder
from mansu_tasks.failures import without_rows
from mansu_tasks.store.artifacts import Made, Store
from mansu_tasks.store.copies import cache_folder, remove_folders, stale_models
from mansu_tasks.store.runs import RunRecord, recorded_run
from mansu_tasks.store.uploads import Upload, fetch, fetch_value
from mansu_tasks.versions import release

FLOW = "mansu-cell"


@flow(name=FLOW, version=version("mansu"), persist_result=False)
@cancellable
@without_rows
def run_cell(store: str, cell: dict[str, Any], versions: dict[str, Any]) -> None:
    opened, wanted = Store(store), Cell(**cell)
    opened.check_format(opened.get("store.json"))
    about = {"cell": wanted.id, "uploads": wanted.sent(), "flow_run": flow_run.id, "link": link_to(flow_run.id)}
    # A flow run that Prefect reschedules, as after an eviction, keeps its id.
    about["run_count"] = flow_run.run_count
    with recorded_run(opened, **about) as record, watching(), scratch_folder() as scratch:
        remove_folders(stale_models(opened))
        if other := [name for name, ours in release().items() if versions.get(name) != ours]:
            raise MansuError(
                f"The worker has another release of {other[0].replace('steps', 'mansu')} than the machine that "
                "submitted the sweep, so its results could differ. Install the same on both."
            )
        opened.once(wanted.id, lambda: compute(opened, wanted, scratch, record))


def own_folders(cell: Cell) -> dict[str, str]:
    """The stamp of each model folder that this machine has, at the user's own path and with the same files."""
    stamps = {}
    for key in (models := JOBS[cell.job].models).keys() & cell.uploads.keys():
        with suppress(InputError, OSError):
            stamp = stamp_of(folder := Path(cell.config[key]))
            given = None, not models[key], cell.config["allow_pickle"], None
            upload = folder.is_dir() and not cell.config["tokenizer"] and Upload.of_model(str(folder), *given)
            if upload and upload.key == cell.uploads[key]:
                stamps[key] = stamp
    return stamps


def received(store: Store, cell: Cell, here: Collection[str], scratch: Path) -> tuple[JobConfig, Any]:
    """The base model stays in the cache for later cells, and has any `tokenizer` in its folder. The other files go
    when the cell ends."""
    spec = JOBS[cell.job]
    places = {
        key: str(fetch(store, upload, cell.config[key], cache_folder(store) if key == spec.base else scratch))
        for key, upload in cell.uploads.items()
        if key not in here
    }
    config = build_config(spec.config, None, cell.config | places | {"out": "-", "store": store.url, "tokenizer": None})
    return spec.read(config, {name: fetch_value(store, key) for name, key in cell.rows.items()})


def compute(store: Store, cell: Cell, scratch: Path, record: RunRecord) -> Made:
    from mansu.jobs.run import make_context, perform

    start = time.monotonic()
    spec, stamps = JOBS[cell.job], own_folders(cell)
    config, inputs = received(store, cell, stamps, scratch)
    if spec.own_code(config) != cell.own_code:
        raise MansuError("This worker's copy of your method differs from the one that the sweep was submitted with.")
    work = spec.prepare(config, make_context(config, store, spec.open_base(config)), inputs)
    # The report names the user's files, and not this worker's copies.
    shown = build_config(
        spec.config, None, work.config.model_dump() | {key: cell.config[key] for key in (*cell.uploads, "tokenizer")}
    )
    (out := scratch / "out").mkdir()
    report = perform(spec, work._replace(config=shown), out, record)
    for key in (key for key, stamp in stamps.items() if stamp_of(Path(cell.config[key])) != stamp):
        raise MansuError(f"The files in {cell.config[key]} changed during the run. Run the sweep again.")
    about = cell.model_dump() | {key: report[key] for key in ("run", "device", "compute_dtype", "verdict")}
    about |= {"link": link_to(flow_run.id), "figures": spec.figures(report)}
    about |= {"started": record.started, "seconds": round(time.monotonic() - start, 1)}
    about["keys"] = [*cell.rows.values(), *(step["key"] for step in report["steps"])]
    return reports_in(out) | {"cell.json": to_json(about)}, {"name": "cell", "sensitive": False}
