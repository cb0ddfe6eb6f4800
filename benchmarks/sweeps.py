"""What a finished sweep costs to look at and to resume, by its size. It needs weed on the PATH.

One cell is really run, on a tiny model. Its result is then stored under every other cell's id.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from running import HERE, table

import mansu
from mansu.sweeps.planning import plan_sweep
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import for_each

sys.path.append(str(HERE.parent / "tests"))
from helpers import FORGET, QUICK, RETAIN, save_tiny, write_rows, write_sweep
from services import S3Server

SIZES = (250, 1000, 2000)


def timed(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "mansu", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def measure(folder: Path, base: dict[str, object], files: dict[str, bytes], size: int) -> list[str]:
    url = f"s3://bucket/{size}"
    file = write_sweep(
        folder / "grid.yaml", base, axes={"train.steps": list(range(1, size // 10 + 1)), "seed": list(range(10))}
    )
    store = Store(url)
    store.initialise()
    for_each(lambda cell: store.put(cell, files, {"name": "cell"}), plan_sweep(file, url).cells)
    resume, status = timed("sweep", file, "--store", url), timed("status", "--store", url)
    return [f"{size:,}", *(f"{seconds:.1f} s" for seconds in (status, resume))]


@contextmanager
def one_cell_and_a_bucket() -> Iterator[tuple[Path, dict[str, object], dict[str, bytes]]]:
    """A folder, the cell's settings and its result's files."""
    with tempfile.TemporaryDirectory() as name, S3Server(Path(name) / "s3") as server:
        folder = Path(name)
        os.environ.update(server.variables)
        rows = {
            name: write_rows(folder / f"{name}.jsonl", each) for name, each in (("forget", FORGET), ("retain", RETAIN))
        }
        base = {"model": save_tiny("llama", folder / "model"), **rows, **QUICK}
        local = Store(str(folder / "store"))
        result = local.find(mansu.sweep(write_sweep(folder / "one.yaml", base), store=local.url)["cell"][0])
        yield folder, base, {name: local.read(result, name) for name in result.checksums}


if __name__ == "__main__":
    with one_cell_and_a_bucket() as given:
        table("A finished sweep on S3", ["Cells", "`mansu status`", "Resume"], *(measure(*given, n) for n in SIZES))
