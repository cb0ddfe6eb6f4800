"""The output folder. A run fills a hidden folder inside it and replaces earlier results only when it is done."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from mansu_core.errors import InputError

FOLDERS = ("model", "adapter", "stages", "start")
#: report.json is moved last, so that it never describes files that are not there yet.
OUTPUTS = (*FOLDERS, "circuit.json", "trace.json", "cells.parquet", "metrics.parquet", "report.html", "report.json")
STAGING = ".mansu-partial-"


def check_output_folder(out: Path, inputs: Mapping[str, str | None], store: str) -> None:
    """Only an earlier run's results are ever replaced. `inputs` are paths, by what a message calls them."""
    out, store_path = out.resolve(), Path(store).resolve()
    for what, location in inputs.items():
        if location and Path(location).exists() and Path(location).resolve().is_relative_to(out):
            raise InputError(f"The {what} is inside the output folder {out}, where it could be overwritten.")
    if any(store_path.is_relative_to(out / name) for name in OUTPUTS) or store_path == out:
        raise InputError(f"The store cannot be at {store}, where the results go.")
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"The output folder {out} is a file.")
    ours = _earlier_results(out)
    for path in sorted([*out.iterdir(), *(path for name in FOLDERS for path in (out / name).rglob("*"))]):
        spare = path.name.startswith(STAGING) or path.name == ".DS_Store" or store_path.is_relative_to(path)
        if path not in ours and not spare:
            raise InputError(
                f"The output folder {out} holds other files, such as {path.relative_to(out)}. "
                "Choose an empty or new folder."
            )


def _earlier_results(out: Path) -> set[Path]:
    names: list[str] = []
    # A run that was killed while it moved its results in has left its report behind.
    for path in (out / "report.json", *out.glob(f"{STAGING}*/report.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            report = json.loads(path.read_bytes())
            if "files" in report and "mansu" in report:
                names += [*report["files"], "report.html", "report.json"]
            else:
                names += [f"model/{name}" for name in report["model_files"]]
                names += ["circuit.json", "metrics.parquet", "report.html", "report.json"]
    return {path for name in names for path in (out / name, *(out / name).parents)}


def files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@contextmanager
def staging_folder(out: Path) -> Iterator[Path]:
    try:
        out.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=STAGING, dir=out))
    except OSError as error:
        raise InputError(f"Cannot write to the output folder {out}: {error.strerror}.") from None
    try:
        yield staging
    except BaseException:
        shutil.rmtree(staging)
        raise
    (out / "report.json").unlink(missing_ok=True)
    for name in OUTPUTS:
        if (out / name).is_dir():
            shutil.rmtree(out / name)
        (out / name).unlink(missing_ok=True)
        if (staging / name).exists():
            (staging / name).replace(out / name)
    for leftover in out.glob(f"{STAGING}*"):
        shutil.rmtree(leftover)
