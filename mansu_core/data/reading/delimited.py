"""CSV and TSV as spreadsheets save them. Every cell stays text."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from string import ascii_lowercase

from mansu_core.data.reading.layout import KINDS, LISTS, Columns, find_layout
from mansu_core.data.reading.mapping import no_header
from mansu_core.data.reading.nested import parse_cell
from mansu_core.data.reading.tables import Record, Table, Unspelled, as_record, column_name
from mansu_core.errors import InputError

SEPARATORS = {",": "CSV", ";": "CSV with semicolons", "\t": "TSV", "|": "CSV with bars"}
#: The header must be among this many rows that are not empty.
TITLE_ROWS = 20
Line = tuple[int, list[str]]


def read_delimited(text: str, source: str, columns: Columns) -> Table:
    separator, skipped, header = _find_header(text, source, columns)
    try:
        lines = list(islice(_lines(text, separator, strict=True), skipped, None))
    except csv.Error as error:
        raise InputError(
            f"{source}, {error}. A cell that holds a quote must be quoted, with its own doubled."
        ) from None
    advice = f"quote any cell that holds `{separator}`"
    return table_of(lines, header, columns, Table(source, SEPARATORS[separator], {}, "line"), advice)


def table_of(lines: list[Line], header: list[str], columns: Columns, empty: Table, advice: str) -> Table:
    """`advice` is for a row that is too wide."""
    layout = find_layout(header, columns)
    structured = [layout[field][0] for field in LISTS if len(layout.get(field, ())) == 1] + ["answers", "decoys"]

    def parse(record: Record, _: int) -> Record:
        if len(record["cells"]) > len(header):
            raise ValueError(f"it has more cells than the header; {advice}")
        named = as_record(zip(header, record["cells"], strict=False))
        return named | {name: _list_in(cell) for name in structured if isinstance(cell := named.get(name), str)}

    raw = replace(empty, records={number: {"cells": cells} for number, cells in lines})
    return replace(empty, records=dict(zip(raw.records, raw.each(parse), strict=True)))


def trimmed(cells: list[str]) -> list[str]:
    """Takes the empty cells off its end."""
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _lines(text: str, separator: str, strict: bool = False) -> Iterator[Line]:
    """The rows that are not empty, without the empty cells at their ends, each with the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            if trimmed(cells):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {start}: its quotes do not match ({error})") from None


def looks_like_a_table(text: str, columns: Columns) -> bool:
    """Whether a header of several columns stands above a row as wide. Prose can hold the word `text` too."""
    openings = openings_of(text)
    return any(
        len(header) > 1 and [len(cells) for cells in openings[separator][skipped : skipped + 1]] == [len(header)]
        for separator, skipped, header in headers(openings, columns)
    )


def openings_of(text: str) -> dict[str, list[list[str]]]:
    return {each: [cells for _, cells in islice(_lines(text, each), TITLE_ROWS)] for each in SEPARATORS}


def headers(openings: dict[str, list[list[str]]], columns: Columns) -> Iterator[tuple[str, int, list[str]]]:
    for wanted in KINDS:
        for separator, rows in openings.items():
            for number, cells in enumerate(rows):
                # A header stands above the data, so no earlier row is as full as it.
                above = any(len(earlier) >= max(len(cells), 3) for earlier in rows[:number])
                if not above and wanted <= find_layout(set(map(column_name, cells)), columns).keys():
                    yield separator, number + 1, list(map(column_name, cells))


def _find_header(text: str, source: str, columns: Columns) -> tuple[str, int, list[str]]:
    """The separator, how many rows come before the data, and the columns' names."""
    openings = openings_of(text)
    if header := next(headers(openings, columns), None):
        return header
    for separator, rows in openings.items():
        # MMLU's own files have no header: a question, its choices and a letter.
        titles = next((n for n, cells in enumerate(rows) if len(cells) > 1), len(rows))
        widths = {len(cells) for cells in rows[titles:]}
        if len(widths) == 1 and min(widths) > 3 and all(re.fullmatch("[A-Za-z]", c[-1].strip()) for c in rows[titles:]):
            return separator, titles, ["question", *ascii_lowercase[: min(widths) - 2], "answer"]
    raise no_header(source, [cells for rows in openings.values() for cells in rows])


def _list_in(cell: str) -> object:
    """A list as JSON or pandas writes it, or entries with `|` between them."""
    if (parsed := parse_cell(cell)) is not None:
        return parsed
    return [cell] if isinstance(cell, Unspelled) else cell.strip().split("|") if cell.strip() else []
