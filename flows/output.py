"""The output folder. A run fills a hidden folder inside it and replaces earlier results only when it is done."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mansu_core.errors import InputError

#: report.json is moved last, so that it never describes files that are not there yet.
OUTPUTS = ("model", "circuit.json", "metrics.parquet", "report.html", "report.json")
STAGING = ".mansu-partial-"


def check_output_folder(out: Path, model: str, store: str) -> None:
    """Only an earlier run's results are ever replaced."""
    out = out.resolve()
    model_path, store_path = Path(model).resolve(), Path(store).resolve()
    if model_path.is_relative_to(out) and model_path.exists():
        raise InputError(f"The model is inside the output folder {out}, where it could be overwritten.")
    if any(store_path.is_relative_to(out / name) for name in OUTPUTS) or store_path == out:
        raise InputError(f"The store cannot be at {store}, where the results go.")
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"The output folder {out} is a file.")
    ours = _earlier_results(out)
    for path in sorted([*out.iterdir(), *out.glob("model/*")]):
        spare = path.name.startswith(STAGING) or path.name == ".DS_Store" or store_path.is_relative_to(path)
        if path not in ours and not spare:
            raise InputError(
                f"The output folder {out} holds other files, such as {path.relative_to(out)}. "
                "Choose an empty or new folder."
            )


def _earlier_results(out: Path) -> set[Path]:
    ours: set[Path] = set()
    # A run that was killed while it moved its results in has left its report behind.
    for path in (out / "report.json", *out.glob(f"{STAGING}*/report.json")):
        try:
            files = json.loads(path.read_bytes())["model_files"]
        except (OSError, ValueError, KeyError, TypeError):
            continue
        ours |= {*(out / name for name in OUTPUTS), *(out / "model" / name for name in files)}
    return ours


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
    if (out / "model").exists():
        shutil.rmtree(out / "model")
    for name in OUTPUTS:
        (staging / name).replace(out / name)
    for leftover in out.glob(f"{STAGING}*"):
        shutil.rmtree(leftover)
