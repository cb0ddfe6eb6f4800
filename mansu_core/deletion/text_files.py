"""A training text as a file, whose records can be dropped or changed while the rest stays as it was."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

from mansu_core.data.reading.content import Content, content_of
from mansu_core.data.reading.data_sets import read_data_set
from mansu_core.data.reading.delimited import SEPARATORS, openings_of
from mansu_core.data.reading.files import DELIMITED, JSON, PLAIN, decoded, parse_table, read_bytes, read_file
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.limits import MAX_DATA_SET_BYTES
from mansu_core.data.reading.nested import as_json, parse_json
from mansu_core.data.reading.sources import data_set_named
from mansu_core.errors import InputError

BOM = "\ufeff"
#: From where a record stands and its value, to its new value, to the same object if it is unchanged, or to None.
Change = Callable[[str, Any], Any]


class TextFile(NamedTuple):
    suffix: str
    data: bytes
    #: For messages.
    source: str = "the training text"

    @classmethod
    def read(cls, source: str, columns: Columns) -> "TextFile":
        """A data set, a folder, a workbook or an Arrow file becomes JSON Lines."""
        data_set, path = data_set_named(source), Path(source)
        if not data_set and path.suffix.lower() in (*JSON, *DELIMITED, *PLAIN, ".parquet"):
            return cls(path.suffix.lower(), read_bytes(path), source)
        table = read_data_set(data_set, source, columns) if data_set else read_file(path, columns)
        return cls(".jsonl", "".join(f"{as_json(record)}\n" for record in table.records.values()).encode(), source)

    def content(self, columns: Columns) -> Content | None:
        """None if it has no record."""
        if not self.data.strip():
            return None
        table, *_ = parse_table(self.data, self.source, self.suffix, columns, MAX_DATA_SET_BYTES)
        return content_of(replace(table, published=True), columns) if table.records else None

    def rewritten(self, change: Change, change_prose: Callable[[str], str]) -> "TextFile":
        if self.suffix == ".parquet":
            parse_table(self.data, self.source, self.suffix, Columns(), MAX_DATA_SET_BYTES)
            return self._replace(data=_parquet(self.data, change))
        decoded(self.data, self.source)
        text = self.data.decode().removeprefix(BOM)
        try:
            if self.suffix in PLAIN:
                new = change_prose(text)
            elif self.suffix in JSON:
                new = "".join(_json(text, change, wraps=self.suffix == ".json" and _is_wrapper(text)))
            else:
                new = "".join(_delimited(text, change))
        except (ValueError, csv.Error) as error:
            raise InputError(f"{self.source} cannot be read: {error}.") from None
        return self._replace(data=(BOM * self.data.startswith(BOM.encode()) + new).encode(errors="backslashreplace"))


def _json(text: str, change: Change, wraps: bool) -> Iterator[str]:
    """JSON Lines, or an array or object of records."""
    lines = io.StringIO(text, newline="").readlines()
    if wraps or not re.match(r"\s*\{.*\}\s*(\n|$)", text):
        whole = parse_json(text, as_typed=True) if text.strip() else []
        yield text if (new := _records(whole, change)) == whole else f"{_indented(new)}\n"
        return
    for number, line in enumerate(lines, start=1):
        try:
            record = parse_json(line, as_typed=True) if line.strip() else None
        except ValueError:
            raise ValueError(f"line {number} is not valid JSON") from None
        if record is None or (new := change(f"line {number}", record)) is record:
            yield line
        elif new is not None:
            yield as_json(new) + line[len(line.rstrip()) :]


def _is_wrapper(text: str) -> bool:
    """Whether a file of one line holds a list of records, and not one conversation."""
    if "\n" in text.strip() or not isinstance(whole := parse_json(text.strip() or "[]"), dict):
        return False
    firsts = (value[0] for value in whole.values() if value and isinstance(value, list))
    return any(isinstance(first, dict) and not first.keys() & {"role", "from", "type"} for first in firsts)


def _records(whole: Any, change: Change) -> Any:
    if isinstance(whole, list):
        return [new for n, record in enumerate(whole, start=1) if (new := change(f"row {n}", record)) is not None]
    if not isinstance(whole, dict):
        raise ValueError("it holds no list of records")
    if not any(isinstance(value, list | dict) for value in whole.values()):
        return change("row 1", whole) or []
    entries = (
        {name: _records(value, change)} if isinstance(value, list) else change(f"row {n}", {name: value}) or {}
        for n, (name, value) in enumerate(whole.items(), start=1)
    )
    return {name: value for entry in entries for name, value in entry.items()}


def _indented(whole: Any) -> str:
    return "[\n" + ",\n".join(map(as_json, whole)) + "\n]" if isinstance(whole, list) else as_json(whole)


def _delimited(text: str, change: Change) -> Iterator[str]:
    lines, openings = io.StringIO(text, newline="").readlines(), openings_of(text.replace("\r", "\n"))
    separator = max(SEPARATORS, key=lambda each: median_low(map(len, openings[each] or [[]])))
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader, start = csv.reader(lines, delimiter=separator), 0
    for cells in reader:
        raw = "".join(lines[start : reader.line_num])
        if (new := change(f"line {start + 1}", cells)) is cells:
            yield raw
        elif new is not None:
            csv.writer(row := io.StringIO(), delimiter=separator).writerow(new)
            yield row.getvalue().removesuffix("\r\n") + raw[len(raw.rstrip("\r\n")) :]
        start = reader.line_num


def _parquet(data: bytes, change: Change) -> bytes:
    import pyarrow
    from pyarrow import parquet

    table, file = parquet.read_table(io.BytesIO(data)), io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(_records(table.to_pylist(), change), table.schema), file)
    return file.getvalue()
