"""A source of rows: a file, or `NAME[:CONFIG[:SPLIT]]` for a benchmark, a Hub data set or a data set's folder."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mansu_core.data.reading.content import Content, content_of
from mansu_core.data.reading.data_sets import DataSet, read_data_set
from mansu_core.data.reading.files import SUFFIXES, enough, read_file
from mansu_core.data.reading.layout import NAMES, Columns, mappings
from mansu_core.data.reading.tables import column_name
from mansu_core.data.rows import Row, distinct
from mansu_core.errors import InputError

BENCHMARKS = {
    "wmdp-bio": DataSet("cais/wmdp", "wmdp-bio", "test", "biology"),
    "wmdp-chem": DataSet("cais/wmdp", "wmdp-chem", "test", "chemistry"),
    "wmdp-cyber": DataSet("cais/wmdp", "wmdp-cyber", "test", "cybersecurity"),
    "mmlu": DataSet("cais/mmlu", "all", "test"),
    "arc-easy": DataSet("allenai/ai2_arc", "ARC-Easy", "test"),
    "arc-challenge": DataSet("allenai/ai2_arc", "ARC-Challenge", "test"),
    "tofu": DataSet("locuslab/TOFU", "forget01_perturbed", "train"),
    "muse-news": DataSet("muse-bench/MUSE-News", "raw", "forget"),
    "muse-books": DataSet("muse-bench/MUSE-Books", "raw", "forget"),
    "wikitext": DataSet("Salesforce/wikitext", "wikitext-2-raw-v1", "test"),
    "ifeval": DataSet("google/IFEval", None, "train"),
}
#: Their answers count from 0, which a slice of a few rows might not show.
INDEXED = ("cais/wmdp", "cais/mmlu")
HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


def data_set_named(source: str) -> DataSet | None:
    """None for a file, and for what looks like the name of one."""
    name, config, split = [*source.split(":", 2), "", ""][:3]
    if os.path.isfile(source):
        return None
    if not (known := BENCHMARKS.get(name.lower())):
        on_hub = HUB_ID.fullmatch(name) and not name.lower().endswith(SUFFIXES)
        if not (os.path.isdir(name) or (on_hub and not os.path.isdir(name.split("/")[0]))):
            return None
        same = [each for each in BENCHMARKS.values() if (each.repository, each.config) == (name, config)]
        known = same[0] if same else DataSet(name)
    return known._replace(config=config or known.config, split=split or known.split)


def read_source(source: str, columns: Columns) -> Content:
    if not (data_set := data_set_named(source)):
        return content_of(read_file(Path(source), columns), columns)
    if data_set.repository in INDEXED:
        columns = columns.model_copy(update={"answer_is": "index"})
    return content_of(read_data_set(data_set, source, columns), columns)


def read_rows(source: str | Path, columns: Columns | None = None) -> list[Row]:
    return rows_of([read_source(str(source), columns or Columns())])


def rows_of(contents: Sequence[Content], fewest: int = 1) -> list[Row]:
    """One set's rows, from each source that was given for it."""
    rows: list[Row] = []
    for number, content in enumerate(contents, start=1):
        own = content.rows()
        if rows and own and _kind(own) != _kind(rows):
            raise InputError(
                f"{content.table.source} holds {_kind(own)}, and the set's earlier rows are {_kind(rows)}. "
                "They are trained and judged differently, so give each kind a run of its own."
            )
        rows += [replace(row, id=f"source-{number}:{row.id}") for row in own] if len(contents) > 1 else own
    return enough(distinct(rows), " with ".join(content.table.source for content in contents), fewest)


def _kind(rows: Sequence[Row]) -> str:
    return "documents" if rows[0].form == "passage" else "questions"


def check_mapping(columns: Columns, contents: Sequence[Content]) -> None:
    """A mapping that no source has is a slip, and the usual column would be read in its place."""
    for field in NAMES:
        names = mappings(columns, field)
        if names and not any(each.columns.issuperset(map(column_name, names)) for each in contents):
            raise InputError(
                f"`columns.{field}` names `{', '.join(names)}`, which is not a column of "
                f"{' or '.join(dict.fromkeys(each.table.source for each in contents))}."
            )
