"""A file as a table: JSON Lines, JSON, Parquet, CSV, TSV or plain text."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mansu_core.errors import InputError
from mansu_core.reading.delimited import read_delimited
from mansu_core.reading.layout import FIELDS
from mansu_core.reading.tables import Number, Record, Table, as_record, check_spelling
from mansu_core.rows import MIN_ROWS
from mansu_core.settings import Columns

T = TypeVar("T")
MAX_BYTES = 64 * 2**20
MAX_ROWS = 1_000_000
DELIMITED, PLAIN = (".csv", ".tsv", ".tab"), (".txt", ".text", ".md", ".raw")
SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", *DELIMITED, *PLAIN)
FORMATS = "JSON Lines, JSON, CSV, TSV, Parquet or plain text (.txt)"


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def decoded(data: bytes, path: Path) -> str:
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_text(path: Path) -> str:
    return decoded(read_bytes(path), path)


def read_file(path: Path, columns: Columns) -> Table:
    """JSON Lines and Parquet are known by their content, whatever the file is called."""
    data, suffix = read_bytes(path), path.suffix.lower()
    if data.startswith(b"PAR1"):
        return _parquet(data, path)
    if data.startswith((b"PK\3\4", b"\x1f\x8b", b"%PDF")):
        raise InputError(f"{path} is a workbook, an archive or a PDF. Save it as {FORMATS}.")
    text = decoded(data, path)
    with suppress(ValueError):
        if isinstance(json.loads(text.lstrip().partition("\n")[0]), dict):
            return _json(text, path)
    if suffix in DELIMITED:
        return read_delimited(text, str(path), columns)
    if suffix in PLAIN:
        return plain_text(text, path)
    if suffix not in SUFFIXES and not text.lstrip().startswith(("{", "[")):
        raise InputError(f"Cannot tell what kind of file {path} is. End its name in .jsonl, .json, .csv, .tsv or .txt.")
    return _json(text, path)


def plain_text(text: str, path: Path) -> Table:
    lines = text.removesuffix("\n").split("\n")
    return Table(str(path), "plain text", {n: {"text": line} for n, line in enumerate(lines, start=1)}, "line")


def read_lines(path: Path, fields: Sequence[str], parse: Callable[[Record, int], T]) -> list[T]:
    """JSON Lines alone, as `revoke` takes them. `parse` is as for `Table.each`."""

    def checked(record: Record, number: int) -> T:
        check_spelling(record, fields)
        return parse(record, number)

    return enough(_json_lines(read_text(path), path, fields).each(checked), str(path))


def enough(rows: list[T], source: str) -> list[T]:
    if len(rows) < MIN_ROWS:
        raise InputError(f"{source} has too few rows: {len(rows)}, and at least {MIN_ROWS} are needed.")
    return rows


def _decoder(fields: Sequence[str]) -> json.JSONDecoder:
    return json.JSONDecoder(parse_int=Number, parse_float=Number, object_pairs_hook=partial(as_record, known=fields))


def _json(text: str, path: Path) -> Table:
    """An array of rows, an object that holds one such array, or else JSON Lines."""
    try:
        whole = _decoder(FIELDS).decode(text)
    except ValueError as error:
        if text.lstrip().startswith("[") or text.lstrip().partition("\n")[0].strip() == "{":
            raise InputError(f"{path} is not valid JSON: {error}.") from None
        return _json_lines(text, path, FIELDS)
    if isinstance(whole, dict):
        arrays = [value for value in whole.values() if value and isinstance(value, list) and isinstance(value[0], dict)]
        if len(arrays) > 1:
            raise InputError(f"{path} holds {len(arrays)} lists of rows. Put each in a file of its own.")
        whole = arrays[0] if arrays else [whole]
    if not isinstance(whole, list) or not all(isinstance(entry, dict | str) for entry in whole):
        raise InputError(f"{path} must hold a list of JSON objects, or one JSON object on each line.")
    records = [entry if isinstance(entry, dict) else {"text": entry} for entry in whole]
    return Table(str(path), "JSON", {n: record for n, record in enumerate(records, start=1) if record})


def _json_lines(text: str, path: Path, fields: Sequence[str]) -> Table:
    decoder, advice = _decoder(fields), "the file needs one JSON object on each line"
    lines = {n: {"line": line} for n, line in enumerate(text.split("\n"), start=1) if line.strip()}

    def parse(record: Record, _: int) -> Record:
        try:
            parsed = decoder.decode(record["line"])
        except json.JSONDecodeError as error:
            raise ValueError(f"not valid JSON ({error.msg}, column {error.colno}); {advice}") from None
        if not isinstance(parsed, dict):
            raise ValueError(f"not a JSON object; {advice}")
        return parsed

    records = Table(str(path), "", lines, "line").each(parse)
    return Table(str(path), "JSON Lines", dict(zip(lines, records, strict=True)), "line")


def _parquet(data: bytes, path: Path) -> Table:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(data))
        size = sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
        if size > MAX_BYTES or file.metadata.num_rows > MAX_ROWS:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**20} MiB or {MAX_ROWS:,} rows.")
        return Table(str(path), "Parquet", numbered(file.read().to_pylist()))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"Cannot read the Parquet file {path}: {error}") from None


def numbered(rows: Sequence[dict[str, Any]]) -> dict[int, Record]:
    filled = {n: row for n, row in enumerate(rows, start=1) if any(value is not None for value in row.values())}
    return {n: as_record(row.items(), FIELDS) for n, row in filled.items()}
