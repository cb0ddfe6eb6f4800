"""A run's data files, read and checked against each other."""

from dataclasses import dataclass
from importlib.resources import files
from itertools import combinations
from pathlib import Path

from mansu.config import UnlearnConfig
from mansu_core.errors import InputError
from mansu_core.rows import Row, check_disjoint, mention, read_rows, read_text, wordings_of

BUILT_IN = Path(str(files("mansu_core") / "data"))


@dataclass(frozen=True)
class Inputs:
    rows: dict[str, list[Row]]
    paragraphs: list[str]


def read_inputs(config: UnlearnConfig) -> Inputs:
    paths = {"forget": config.forget, "retain": config.retain, "related": config.related, "utility": config.utility}
    rows = {name: read_rows(Path(path)) for name, path in paths.items() if path}
    for (name, these), (other_name, others) in combinations(rows.items(), 2):
        check_disjoint(name, these, other_name, others)
    if "utility" not in rows:
        # A built-in row may be one of the user's, or a fact to forget in other words.
        taken = {text for group in rows.values() for row in group for text in wordings_of(row)}
        unwanted = {row.answer for row in rows["forget"]}
        built_in = [row for row in read_rows(BUILT_IN / "utility.jsonl") if not wordings_of(row) & taken]
        rows["utility"] = [row for row in built_in if not any(mention(answer, row.answer) for answer in unwanted)]
        if len(rows["utility"]) < 4:
            raise InputError("Your rows cover the built-in utility rows. Give others with --utility.")
    text = Path(config.text) if config.text else BUILT_IN / "text.txt"
    paragraphs = [line.strip() for line in read_text(text).splitlines() if line.strip()]
    if len(paragraphs) < 4:
        raise InputError(f"{text} has too few paragraphs: at least 4 are needed, one to a line.")
    return Inputs(rows, paragraphs)
