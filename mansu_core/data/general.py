"""The built-in general rows and prose, which are model-written."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from mansu_core.data.reading.sources import read_rows
from mansu_core.data.rows import Row

BUILT_IN = Path(str(files("mansu_core.data") / "built_in"))


def general_rows(more: bool = False) -> list[Row]:
    """With `more`, the ones that are tested only if the others leave a bound unsettled."""
    if more:
        return [replace(row, id=f"more-{row.id}") for row in read_rows(BUILT_IN / "more_utility.jsonl")]
    return read_rows(BUILT_IN / "utility.jsonl")


def general_prose() -> list[str]:
    return (BUILT_IN / "text.txt").read_text("utf-8").strip().split("\n\n")
