"""How long the dashboard's first view of 10,000 cells takes, on S3. It needs weed and chromium on the PATH.

One cell is really run, on a tiny model. The others get its figures with noise, and each has its two records.
"""

import json
import random
import shutil
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from running import table
from sweeps import one_cell_and_a_bucket

from mansu_core.digests import sha256, to_json
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import for_each
from mansu_tasks.store.leases import now, pulse
from mansu_tasks.store.runs import cell_record, run_record
from mansu_tasks.store.sweep_tables import make_table, save_table, with_lines

# isort: split
from services import Dashboard

CELLS, SEEDS, RUNNING, WAITING = 10_000, 10, 64, 500
IDS = [sha256(str(n).encode()) for n in range(CELLS)]
#: Each page, and what is waited for on it.
PAGES = {
    "Overview": ("/", "#sweep-grid"),
    "Cells": ("/sweeps/grid", ".tile"),
    "Leaderboard": ("/sweeps/grid/leaderboard", "#plots svg"),
    "One cell": (f"/runs/{IDS[0]}?sweep=grid", ".timeline"),
}


def first_view(folder: Path, store: Store, path: str, selector: str) -> str:
    """From the first request to a server that has just started, until the browser shows the page."""
    with Dashboard(folder, store.url) as dashboard, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(dashboard.url + path)
        page.wait_for_selector(selector)
        return f"{time.perf_counter() - start:.1f} s"


def measure(folder: Path, files: dict[str, bytes]) -> list[list[str]]:
    store, rng, cell = Store("s3://bucket/store").initialise(), random.Random(0), json.loads(files["cell.json"])
    done = {"sweep": "grid", "job": "unlearn", "state": "done", "verdict": cell["verdict"], "seconds": 600}
    rows = [
        done
        | {"cell": id, "run": id[:32], "train.steps": n // SEEDS, "seed": n % SEEDS}
        | {name: value * rng.uniform(0.8, 1.2) for name, value in cell["figures"].items()}
        for n, id in enumerate(IDS)
    ]
    about = {"name": "grid", "job": "unlearn", "axes": ["train.steps", "seed"], "run": "1", "started": now()}
    about["passed"] = {f"seed={n % SEEDS} train.steps={n // SEEDS}": id for n, id in enumerate(IDS)}
    records = {place: id for id in IDS for place in (cell_record(id), run_record(id[:32]))}
    for_each(lambda place: store.write(place, to_json({"state": "done", "cell": records[place]})), records)
    # The pages read one report of each setting.
    for_each(lambda id: store.put(id, {"report.json": files["report.json"]}, {"name": "cell"}), IDS[::SEEDS])

    def line(title: str) -> list[str]:
        return [title, *(first_view(folder / "dashboard", store, *each) for each in PAGES.values())]

    save_table(store, finished := make_table(rows, about | {"ended": True}))
    lines = [line("Finished")]
    finished.attrs["ended"], left = False, IDS[-RUNNING - WAITING :]
    save_table(store, with_lines(finished, {id: {"state": "waiting"} for id in left}))
    for_each(lambda id: store.remove(cell_record(id)), left)
    running = to_json({"state": "running", "started": now(), **pulse(), "every": 3600})
    for_each(lambda id: store.write(cell_record(id), running), left[:RUNNING])
    return [*lines, line(f"With {RUNNING} running and {WAITING} waiting")]


if __name__ == "__main__":
    with one_cell_and_a_bucket() as (folder, _, files):
        table(f"The first view of {CELLS:,} cells", ["", *PAGES], *measure(folder, files))
