"""One cell as a flow run, wherever it lands. Its result is its report, kept in the store under the cell's id."""

import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from prefect import flow
from prefect.runtime import flow_run
from prefect.settings import get_current_settings

from mansu.jobs import CONFIGS, Config, check_inputs
from mansu.loading import build_config
from mansu.sweeps.planning import Cell
from mansu_core.errors import MansuError
from mansu_tasks.cells import figures_of
from mansu_tasks.runs import RunRecord, recorded_run
from mansu_tasks.store import Made, Store, to_json
from mansu_tasks.uploads import cache_folder, fetch
from mansu_tasks.versions import VERSIONS

FLOW = "mansu-cell"
#: Models are left out. `mansu export` makes them again from the steps' results.
KEPT = ("report.json", "report.html", "metrics.parquet", "cells.parquet", "circuit.json", "trace.json")


def link_to(run: object) -> str | None:
    """The flow run's page, unless the server is a temporary one. Without any credentials that the URL holds."""
    settings = get_current_settings()
    if not (settings.api.url and settings.ui_url):
        return None
    url = urlsplit(settings.ui_url)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}/runs/flow-run/{run}"


@flow(name=FLOW, version=version("mansu"), persist_result=False)
def run_cell(store: str, cell: dict[str, Any], versions: dict[str, int]) -> None:
    opened, wanted = Store(store), Cell(**cell)
    opened.check_format(opened.get("store.json"))
    about = {"cell": wanted.id, "uploads": wanted.uploads, "flow_run": flow_run.id, "link": link_to(flow_run.id)}
    with recorded_run(opened, **about) as record, tempfile.TemporaryDirectory(prefix="mansu-cell-") as scratch:
        if versions != VERSIONS:
            raise MansuError("The worker has another release of mansu than the one that submitted the sweep.")
        opened.once(wanted.id, lambda: compute(opened, wanted, Path(scratch), record))


def local_config(store: Store, cell: Cell, scratch: Path) -> Config:
    """The base model stays in the cache for later cells. The rest holds what is to be forgotten, and does not."""
    places = {
        key: fetch(store, upload, Path(cell.config[key]), cache_folder() if key == "model" else scratch)
        for key, upload in cell.uploads.items()
    }
    return build_config(CONFIGS[cell.job], None, cell.config | places | {"out": "-", "store": store.url})


def compute(store: Store, cell: Cell, scratch: Path, record: RunRecord) -> Made:
    from mansu.run import make_job, perform

    checked = check_inputs(local_config(store, cell, scratch))
    if checked.by_name() != cell.rows:
        raise MansuError("This worker's copy of a data set is not the one that the sweep read. Check $MANSU_DATA.")
    work = checked.prepare(make_job(checked.config, store, checked.open_model()))
    # The report names the user's files, and not this worker's copies.
    shown = build_config(CONFIGS[cell.job], None, work.config | {key: cell.config[key] for key in cell.uploads})
    (out := scratch / "out").mkdir()
    report = perform(replace(work, config=shown.model_dump(mode="json")), out, record)
    about = {
        **cell.model_dump(),
        "run": record.id,
        "link": link_to(flow_run.id),
        "device": report["device"],
        "compute_dtype": report["compute_dtype"],
        "verdict": report["verdict"],
        "figures": figures_of(report),
        "keys": [*work.inputs, *(step["key"] for step in report["steps"])],
    }
    files = {name: (out / name).read_bytes() for name in KEPT if (out / name).exists()}
    return files | {"cell.json": to_json(about)}, {"name": "cell", "sensitive": False}
