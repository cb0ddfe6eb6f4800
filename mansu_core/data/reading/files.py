"""A file as a table. Its suffix chooses the reader: JSON, CSV, Parquet, Arrow, Excel or plain text."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, TypeVar

from mansu_core.data.reading.delimited import SEPARATORS, looks_like_a_table, read_delimited
from mansu_core.data.reading.layout import NAMES, Columns, find_layout, holds_rows, mappings
from mansu_core.data.reading.limits import MAX_BYTES, MIB, check_counts
from mansu_core.data.reading.nested import parse_json
from mansu_core.data.reading.paths import paths_in, root_of
from mansu_core.data.reading.tables import PLAIN_TEXT, Record, Table, as_record, as_text, column_name
from mansu_core.data.rows import MIN_ROWS
from mansu_core.errors import InputError

T = TypeVar("T")
JSON, DELIMITED, COLUMNAR = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv", ".tab"), (".parquet", ".arrow")
PLAIN = (".txt", ".text", ".md", ".raw")
EXCEL = (".xlsx", ".xlsm")
SUFFIXES = (*JSON, *DELIMITED, *COLUMNAR, *EXCEL, *PLAIN)


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // MIB} MiB.")
    return data


def decoded(data: bytes, source: str) -> str:
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    check_counts(source, values=sum(map(text.count, (*SEPARATORS, "[", "{"))))
    return text


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    return decoded(read_bytes(path, limit), str(path))


def read_file(path: Path, columns: Columns) -> Table:
    table, labels, _ = parse_table(read_bytes(path), str(path), path.suffix.lower(), columns, MAX_BYTES)
    return with_label_names(table, labels, columns)


def parse_table(
    data: bytes, source: str, suffix: str, columns: Columns, limit: int, rows: int | None = None
) -> tuple[Table, Mapping[str, Sequence[str]], int]:
    """At least the first `rows` or all, the names of their class labels, and their unpacked size."""
    if suffix not in SUFFIXES:
        raise InputError(
            f"Cannot tell what kind of file {source} is. Save it as JSON Lines, JSON, CSV, TSV, Parquet, Excel or "
            "plain text, and end its name in .jsonl, .json, .csv, .tsv, .parquet, .xlsx or .txt."
        )
    if suffix in COLUMNAR:
        from mansu_core.data.reading.columnar import read_columnar

        return read_columnar(data, source, suffix[1:].title(), limit, rows)
    if suffix in EXCEL:
        from mansu_core.data.reading.workbooks import read_workbook

        table, size = read_workbook(data, source, columns, limit)
        return table, {}, size
    text = decoded(data, source)
    if suffix in JSON:
        return _json(text, source, columns), {}, len(data)
    _check_name(_counted(text, source), source, suffix, columns)
    return read_delimited(text, source, columns) if suffix in DELIMITED else plain_text(text, source), {}, len(data)


def _check_name(text: str, source: str, suffix: str, columns: Columns) -> None:
    """Any text can be read as prose, so a misnamed table would otherwise give wrong rows and no error."""
    renamed = PurePath(source).with_suffix
    with suppress(ValueError):
        if isinstance(parse_json(text.lstrip().partition("\n")[0]), dict):
            raise InputError(f"{source} holds JSON Lines. Rename it to {renamed('.jsonl').name}.")
    if suffix in PLAIN and looks_like_a_table(text, columns):
        raise InputError(
            f"{source} has a table's header, and would be read as prose. Rename it to {renamed('.csv').name}."
        )


def plain_text(text: str, source: str) -> Table:
    lines = _counted(text, source).removesuffix("\n").split("\n")
    return Table(source, PLAIN_TEXT, {n: {"text": line} for n, line in enumerate(lines, start=1)}, "line")


def with_label_names(table: Table, labels: Mapping[str, Sequence[str]], columns: Columns) -> Table:
    """Class labels by their names, unless the answers are known to be positions among choices."""
    if not labels or columns.answer_is in ("index", "number"):
        return table
    # `datasets` writes -1 for a row that has no label.
    names = {
        column_name(name): {str(n): each for n, each in enumerate([None, *own], -1)} for name, own in labels.items()
    }

    def named(name: str, value: Any) -> Any:
        number = as_text(value)
        return names[name].get(number, value) if name in names and isinstance(number, str) else value

    records = {n: {name: named(name, value) for name, value in each.items()} for n, each in table.records.items()}
    return replace(table, records=records)


def enough(rows: list[T], source: str, fewest: int = MIN_ROWS) -> list[T]:
    if len(rows) < fewest:
        raise InputError(f"{source} has too few rows: {len(rows)}, and at least {fewest} must be given.")
    return rows


def _counted(text: str, source: str) -> str:
    check_counts(source, text.count("\n"))
    return text


def _json(text: str, source: str, columns: Columns) -> Table:
    """An array of rows, an object that holds one such array, or else JSON Lines."""
    try:
        whole = parse_json(text, as_typed=True)
    except ValueError as error:
        if text.lstrip().startswith("[") or text.lstrip().partition("\n")[0].strip() == "{":
            raise InputError(f"{source} is not valid JSON: {error}.") from None
        return _json_lines(text, source)
    shared: Record = {}
    if isinstance(whole, dict):
        arrays = [value for value in whole.values() if value and isinstance(value, list) and isinstance(value[0], dict)]
        outer, inner = (
            find_layout(list(map(column_name, each)), columns) for each in (whole, (arrays or [[{}]])[0][0])
        )
        if not arrays or (holds_rows(outer) and not inner.keys() & {"messages", "question"}):
            arrays = [[whole]]
        else:
            shared = as_record(pair for pair in whole.items() if pair[1] is not arrays[0])
        if len(arrays) > 1:
            raise InputError(f"{source} holds {len(arrays)} lists of rows. Put each in a file of its own.")
        whole = arrays[0]
    if not isinstance(whole, list) or not all(isinstance(entry, dict | str) for entry in whole):
        raise InputError(f"{source} must hold a list of JSON objects, or one JSON object on each line.")
    check_counts(source, len(whole))
    records = [as_record(entry.items()) if isinstance(entry, dict) else {"text": entry} for entry in whole]
    # A field beside the list, such as a relation's prompt, belongs to each row if a mapping names it.
    paths = [path for field in NAMES for mapping in mappings(columns, field) for path in paths_in(mapping)]
    named = {root: shared[root] for path in paths if (root := root_of(path, shared)) in shared}
    return Table(source, "JSON", {n: named | each for n, each in enumerate(records, start=1)}, beside=tuple(shared))


def _json_lines(text: str, source: str) -> Table:
    advice = "the file needs one JSON object on each line"
    lines = {n: {"line": line} for n, line in enumerate(_counted(text, source).split("\n"), start=1) if line.strip()}

    def parse(record: Record, _: int) -> Record:
        try:
            parsed = parse_json(record["line"], as_typed=True)
        except json.JSONDecodeError as error:
            raise ValueError(f"not valid JSON ({error.msg}, column {error.colno}); {advice}") from None
        if not isinstance(parsed, dict):
            raise ValueError(f"not a JSON object; {advice}")
        return as_record(parsed.items())

    records = Table(source, "", lines, "line").each(parse)
    return Table(source, "JSON Lines", dict(zip(lines, records, strict=True)), "line")
