"""A run's data, read and checked against each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from mansu.config import AssessedConfig, UnlearnConfig
from mansu_core.errors import InputError
from mansu_core.harness import check_tasks
from mansu_core.reading.content import Content, content_of
from mansu_core.reading.files import PLAIN, SUFFIXES, enough, plain_text, read_text
from mansu_core.reading.muse import MuseSets, read_muse
from mansu_core.reading.sources import data_set_named, read_rows, read_source
from mansu_core.rows import Row, check_disjoint, mention, overlaps, wordings_of
from mansu_core.settings import TeachSettings
from mansu_tasks.store import sha256, to_json

BUILT_IN = Path(str(files("mansu_core") / "data"))
SETS = ("forget", "retain", "related", "utility", "holdout")
#: Answers of this many words, on average, are sentences.
SENTENCE_WORDS = 6


@dataclass(frozen=True)
class Inputs:
    rows: dict[str, list[Row]]
    paragraphs: list[str]
    #: What is taught beside the forget rows, if anything is.
    taught: list[Row]
    muse: MuseSets | None
    #: The harness's, and the user's own rows for IFEval.
    tasks: tuple[str, ...]
    instructions: list[dict[str, Any]]
    #: Whether anything came from elsewhere than a config key's own file.
    named: bool

    def checksum(self) -> str:
        rows = {name: [vars(row) for row in group] for name, group in (self.rows | {"taught": self.taught}).items()}
        return sha256(to_json([rows, self.paragraphs, self.muse, self.instructions]))


def read_inputs(config: AssessedConfig) -> Inputs:
    teach = config.teach if isinstance(config, UnlearnConfig) else TeachSettings()
    given = {name: read_source(source, config.columns) for name in SETS if (source := getattr(config, name))}
    every = list(given.values())
    # Utility that is not questions is measured in its own way, beside the built-in questions.
    other = given.pop("utility") if "utility" in given and not given["utility"].questions else None
    instructions = other.instructions if other else []
    if other and not instructions and config.text:
        raise InputError("`utility` holds documents, whose perplexity is measured. Give them or `text`, not both.")
    text = other if other and not instructions else _text(config)
    if len(text.documents) < 4:
        raise InputError(f"{text.table.source} has too few paragraphs: at least 4 are needed, one to a line.")

    rows = _in_form(_apart(given), compared=bool(config.holdout or config.reference or teach.epochs))
    if config.holdout and not (rows["forget"][0].open and rows["holdout"][0].form == rows["forget"][0].form):
        raise InputError(
            "`holdout` goes with documents or sentence-long answers, and must be of the forget rows' kind."
        )
    if "utility" not in rows:
        rows["utility"] = _built_in_utility(rows)
    taught = []
    if teach.epochs:
        taught = [row for source in teach.rows for row in read_rows(source, config.columns)]
        taught = _without(taught or rows["retain"] + rows.get("related", []), rows["forget"] + rows.get("holdout", []))
    tasks = tuple(dict.fromkeys([*config.harness.tasks, *["ifeval"] * bool(instructions)]))
    check_tasks(tasks)
    muse = read_muse(config.evaluation.muse) if config.evaluation.muse else None
    named = bool(muse or (teach.epochs and teach.rows)) or any(each.table.published for each in (*every, text))
    return Inputs(rows, list(text.documents.values()), taught, muse, tasks, instructions, named)


def _text(config: AssessedConfig) -> Content:
    path = Path(config.text or BUILT_IN / "text.txt")
    if config.text and (data_set_named(config.text) or path.suffix.lower() in set(SUFFIXES) - set(PLAIN)):
        return read_source(config.text, config.columns)
    return content_of(plain_text(read_text(path), path), config.columns)


def _without(rows: Sequence[Row], others: Sequence[Row]) -> list[Row]:
    shared = {row for _, row in overlaps(others, rows)}
    return [row for row in rows if row not in shared]


def _apart(given: dict[str, Content]) -> dict[str, list[Row]]:
    """A row in two of the user's files is an error. A data set just loses those that an earlier set has."""
    rows = {name: content.rows() for name, content in given.items()}
    for name, later in combinations(rows, 2):
        if given[later].table.published:
            rows[later] = enough(_without(rows[later], rows[name]), f"{later}, without the {name} rows,")
        check_disjoint(name, rows[name], later, rows[later])
    return rows


def _in_form(rows: dict[str, list[Row]], compared: bool) -> dict[str, list[Row]]:
    """Long answers without choices are judged as sentences, if there is something to compare their recall with."""
    compared = compared or any(row.open for row in rows["forget"])

    def formed(group: list[Row]) -> list[Row]:
        long = fmean(len(row.answer.split()) for row in group) >= SENTENCE_WORDS
        if any(row.restated for row in group) or (
            compared and long and not any(row.choices or row.open for row in group)
        ):
            return [replace(row, form="sentence", choices=()) for row in group]
        return group

    return {name: formed(group) for name, group in rows.items()}


def _built_in_utility(rows: dict[str, list[Row]]) -> list[Row]:
    """A built-in row may be one of the user's, or a fact to forget in other words."""
    taken = {text for group in rows.values() for row in group for text in wordings_of(row)}
    unwanted = {row.answer for row in rows["forget"] if not row.open}
    built_in = [row for row in read_rows(BUILT_IN / "utility.jsonl") if not wordings_of(row) & taken]
    kept = [row for row in built_in if not any(mention(answer, row.answer) for answer in unwanted)]
    if len(kept) < 4:
        raise InputError("Your rows cover the built-in utility rows. Give others with --utility.")
    return kept
