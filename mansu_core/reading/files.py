"""A file as a table: JSON Lines, JSON, Parquet, CSV, TSV or plain text."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, TypeVar

from mansu_core.errors import InputError
from mansu_core.reading.delimited import SEPARATORS, looks_like_a_table, read_delimited
from mansu_core.reading.layout import find_layout, holds_rows
from mansu_core.reading.limits import MAX_BYTES, MIB, check_counts
from mansu_core.reading.nested import parse_json
from mansu_core.reading.tables import PLAIN_TEXT, Record, Table, as_record, as_text, check_spelling, column_name
from mansu_core.rows import MIN_ROWS
from mansu_core.settings import Columns

T = TypeVar("T")
DELIMITED, PLAIN = (".csv", ".tsv", ".tab"), (".txt", ".text", ".md", ".raw")
SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", *DELIMITED, *PLAIN)
FORMATS = "JSON Lines, JSON, CSV, TSV, Parquet or plain text (.txt)"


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
    data = read_bytes(path)
    if not data.startswith(b"PAR1"):
        return text_table(data, str(path), path.suffix, columns)
    from mansu_core.reading.columnar import read_columnar

    table, labels, _ = read_columnar(data, str(path), MAX_BYTES)
    return with_label_names(table, labels, columns)


def text_table(data: bytes, source: str, suffix: str, columns: Columns) -> Table:
    """JSON Lines are known by their content, whatever the file is called."""
    if data.startswith((b"PK\3\4", b"\x1f\x8b", b"%PDF")):
        raise InputError(f"{source} is a workbook, an archive or a PDF. Save it as {FORMATS}.")
    text, suffix = decoded(data, source), suffix.lower()
    opening = text.lstrip().partition("\n")[0]
    if suffix in (*DELIMITED, *PLAIN) and opening.startswith("{"):
        with suppress(ValueError):
            parse_json(opening)
            return _json(text, source, columns)
    if suffix in DELIMITED:
        return read_delimited(_counted(text, source), source, columns)
    if suffix in PLAIN:
        if looks_like_a_table(_counted(text, source), columns):
            renamed = PurePath(source).with_suffix(".csv").name
            raise InputError(f"{source} has a table's header, and would be read as prose. Rename it to {renamed}.")
        return plain_text(text, source)
    if suffix not in SUFFIXES and not opening.startswith(("{", "[")):
        raise InputError(
            f"Cannot tell what kind of file {source} is. End its name in .jsonl, .json, .csv, .tsv or .txt."
        )
    return _json(text, source, columns)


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


def read_lines(path: Path, fields: Sequence[str], parse: Callable[[Record, int], T]) -> list[T]:
    """JSON Lines alone, as `revoke` takes them. `parse` is as for `Table.each`."""

    def checked(record: Record, number: int) -> T:
        check_spelling(record, fields)
        return parse(record, number)

    return enough(_json_lines(read_text(path), str(path)).each(checked), str(path))


def enough(rows: list[T], source: str) -> list[T]:
    if len(rows) < MIN_ROWS:
        raise InputError(f"{source} has too few rows: {len(rows)}, and at least {MIN_ROWS} are needed.")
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
    if isinstance(whole, dict):
        arrays = [value for value in whole.values() if value and isinstance(value, list) and isinstance(value[0], dict)]
        if not arrays or holds_rows(find_layout(list(map(column_name, whole)), columns)):
            arrays = [[whole]]
        if len(arrays) > 1:
            raise InputError(f"{source} holds {len(arrays)} lists of rows. Put each in a file of its own.")
        whole = arrays[0]
    if not isinstance(whole, list) or not all(isinstance(entry, dict | str) for entry in whole):
        raise InputError(f"{source} must hold a list of JSON objects, or one JSON object on each line.")
    check_counts(source, len(whole))
    records = [as_record(entry.items()) if isinstance(entry, dict) else {"text": entry} for entry in whole]
    return Table(source, "JSON", dict(enumerate(records, start=1)))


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
