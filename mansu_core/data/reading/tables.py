"""What every reader returns: records by column name, and where each stood."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from mansu_core.errors import InputError

T = TypeVar("T")
Record = dict[str, Any]
PLAIN_TEXT = "plain text"
#: Stands in a record for the values of two columns with one name. It is an error only if that column is used.
TWICE = object()
SURROGATE = re.compile("[\ud800-\udfff]")


class Number(str):
    """A number as it was typed: the answer 1.50 is not the answer 1.5."""

    __slots__ = ()


class Unspelled(str):
    """A workbook's date, formatted number or error. It is an error only if its column is used."""

    __slots__ = ()


class Origin(NamedTuple):
    """Where a record stood in one of a folder's files, which count from 1."""

    file: int
    table: "Table"
    number: int


@dataclass(frozen=True)
class Table:
    source: str
    format: str
    #: By line, or by row where the format has no lines.
    records: dict[int, Record]
    unit: str = "row"
    #: Whether it is a data set, which its user may be unable to mend.
    published: bool = False
    topic: str = ""
    #: For each record, if the table was put together from several files.
    origins: Mapping[int, Origin] = field(default_factory=dict)
    #: The fields that stood beside a JSON file's list of rows.
    beside: tuple[str, ...] = ()

    def origin(self, number: int) -> Origin:
        return self.origins.get(number) or Origin(0, self, number)

    def where(self, number: int) -> str:
        """A record's place, for a message."""
        _, table, number = self.origin(number)
        return f"{table.source}, {table.unit} {number}"

    def name(self, number: int) -> str:
        """A record's place, for a report. A file's name could be a person's, so its number is given."""
        file, table, number = self.origin(number)
        return f"file-{file}:" * bool(file) + f"{table.unit}-{number}"

    def each(self, parse: Callable[[Record, int], T]) -> list[T]:
        """`parse` is given each record and its number. Its ValueError becomes a message that names the place."""
        parsed = []
        for number, record in self.records.items():
            try:
                parsed.append(parse(record, number))
            except ValueError as error:
                raise InputError(f"{self.where(number)}: {error}.".replace("?.", "?")) from None
        return parsed


def column_name(name: object) -> str:
    return "_".join(str(name).lower().split())


def as_record(pairs: Iterable[tuple[Any, Any]]) -> Record:
    record: Record = {}
    for key, value in pairs:
        name = column_name(key)
        record[name] = TWICE if name in record else value
    return record


def is_filled(value: Any) -> bool:
    return bool(value.strip()) if isinstance(value, str) else as_text(value) not in (None, [], {})


def check_spelling(record: Record, fields: Sequence[str]) -> None:
    for key in record.keys() - fields:
        for near in difflib.get_close_matches(key, [name for name in fields if name not in record], 1, 0.85):
            raise ValueError(f"unknown field `{key}`; did you mean `{near}`?")


def as_text(value: Any) -> Any:
    """Parquet and data sets hold numbers and truth values as such, and a spreadsheet's 2 arrives as 2.0."""
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, int | float):
        return None if value != value else Number(str(value).removesuffix(".0"))
    return value


def text_field(value: Any, field: str) -> str:
    value = as_text(value)
    if value is TWICE:
        raise ValueError(f"the field `{field}` is given twice")
    if value is None or (isinstance(value, str) and not value.strip()):
        raise ValueError(f"the field `{field}` is missing or empty")
    if not isinstance(value, str):
        raise ValueError(f"the field `{field}` must be text")
    if isinstance(value, Unspelled):
        raise ValueError(
            f"the field `{field}` is a date, a formatted number or an error, and a workbook does not store its "
            "spelling. Enter it as text, or save the sheet as CSV"
        )
    if SURROGATE.search(value):
        raise ValueError(f"the field `{field}` holds half of a surrogate pair, which is not a character")
    return value.strip()


def list_field(value: Any, field: str) -> tuple[str, ...]:
    if not value:
        return ()
    if value is TWICE:
        raise ValueError(f"the field `{field}` is given twice")
    entries = list(map(as_text, value)) if isinstance(value, list) else [None]
    if not all(isinstance(entry, str) and entry.strip() for entry in entries):
        raise ValueError(f"the field `{field}` must be a list of non-empty texts")
    return tuple(text_field(entry, field) for entry in entries)
