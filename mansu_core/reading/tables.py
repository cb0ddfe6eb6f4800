"""What every reader returns: records by column name, and where each stood."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from mansu_core.errors import InputError

T = TypeVar("T")
Record = dict[str, Any]


class Number(str):
    """A number as it was typed: the answer 1.50 is not the answer 1.5."""


@dataclass(frozen=True)
class Table:
    source: str
    format: str
    #: By line, or by row where the format has no lines.
    records: dict[int, Record]
    unit: str = "row"
    #: Whether it is a data set, which its user cannot mend.
    published: bool = False
    topic: str = ""

    def each(self, parse: Callable[[Record, int], T]) -> list[T]:
        """`parse` is given each record and its number. Its ValueError becomes a message that names the place."""
        parsed = []
        for number, record in self.records.items():
            try:
                parsed.append(parse(record, number))
            except ValueError as error:
                raise InputError(f"{self.source}, {self.unit} {number}: {error}.".replace("?.", "?")) from None
        return parsed


def column_name(name: object) -> str:
    return "_".join(str(name).lower().split())


def as_record(pairs: Iterable[tuple[Any, Any]], known: Sequence[str]) -> Record:
    record: Record = {}
    for key, value in pairs:
        if (name := column_name(key)) in record and name in known:
            raise ValueError(f"the field `{name}` is given twice")
        record[name] = value
    return record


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
    if value is None or (isinstance(value, str) and not value.strip()):
        raise ValueError(f"the field `{field}` is missing or empty")
    if not isinstance(value, str):
        raise ValueError(f"the field `{field}` must be text")
    return value.strip()


def list_field(value: Any, field: str) -> tuple[str, ...]:
    if not value:
        return ()
    entries = list(map(as_text, value)) if isinstance(value, list) else [None]
    if not all(isinstance(entry, str) and entry.strip() for entry in entries):
        raise ValueError(f"the field `{field}` must be a list of non-empty texts")
    return tuple(str(entry).strip() for entry in entries)
