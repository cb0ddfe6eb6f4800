"""Whom a request names, and which of their fields."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mansu_core.data.reading.files import read_text
from mansu_core.data.reading.tables import column_name
from mansu_core.deletion.people import Person
from mansu_core.errors import InputError, listed

#: The most people in one request.
MOST_PEOPLE = 1000


def wanted_names(who: tuple[str, ...], file: str | None = None, key: str = "") -> list[tuple[str, str]]:
    """Each name, after where it was given. A file has one to a line, under the column's name or not."""
    wanted = [(f"Name {n} of --who", name) for n, name in enumerate(who, start=1)]
    lines = (
        [(n, line.strip().strip('"')) for n, line in enumerate(read_text(Path(file)).split("\n"), 1)] if file else []
    )
    wanted += [(f"Line {n} of {file}", name) for n, name in lines if name and column_name(name) != column_name(key)]
    if len(wanted) > MOST_PEOPLE:
        raise InputError(f"The request names {len(wanted):,} people, and the limit is {MOST_PEOPLE:,}. Split it.")
    return wanted


def known_columns(
    flag: str, given: Sequence[str], people: Sequence[Person], renamed: Mapping[str, str]
) -> tuple[str, ...]:
    columns = sorted({field for person in people for field in person.values})
    wanted = tuple(renamed.get(name, name) for name in map(column_name, given))
    for field in sorted(set(wanted) - set(columns)):
        raise InputError(f"{flag} names `{field}`, and the table's fields are {listed(columns, 20)}.")
    return wanted


def requested_fields(named: Sequence[Person], wanted: Sequence[str], label: str | None) -> dict[str, list[str]]:
    shown = column_name(label or "")
    request = {p.id: [f for f in sorted(p.values) if f in wanted or not (wanted or f == shown)] for p in named}
    if empty := [person.place for person in named if not request[person.id]]:
        raise InputError(f"There is no value to forget at {listed(empty, 5)} of the table.")
    return request
