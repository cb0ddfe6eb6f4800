"""A table of records as people, and who among them a request names. No message quotes a name or a value."""

import dataclasses
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from difflib import get_close_matches
from itertools import accumulate
from pathlib import Path

from mansu_core.data.reading.content import NUMBERING
from mansu_core.data.reading.files import PLAIN, read_file
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.mapping import NoHeaderError
from mansu_core.data.reading.tables import Record, Table, Unspelled, column_name, is_filled, text_field
from mansu_core.data.rows import words_of
from mansu_core.deletion.dates import dates_of
from mansu_core.deletion.words import folded, unaccented
from mansu_core.digests import sha256, to_json
from mansu_core.errors import InputError, listed

#: What a table has in a cell that holds no value.
BLANKS = {"-", "--", "?", "n/a", "null", "none", "nan", "#n/a", "#ref!", "#value!", "#div/0!", "#name?", "#num!"}
#: What opens a row that sums up the others.
TOTAL = re.compile(
    r"((grand |sub-? ?)?totals?|totale?|totaal|sum|summe|gesamt|итого|合计|合計)(:| \(.*)?", re.IGNORECASE
)
#: What may stand between two values of a cell. It does if each is an email address or a long number.
BETWEEN, CONTACT = re.compile(r":::|[;|,/\n]| or | and "), re.compile(r"\S+@\S+|\W*(\d\W*){7,}")


def _as_typed(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def normalised(text: str) -> str:
    """In lower case, with single spaces. `casefold` would make Weiß and Weiss one name."""
    return _as_typed(text).lower()


@dataclass(frozen=True)
class Person:
    #: As the first table that had them gave these. The values are by column, without the empty cells.
    name: str
    values: dict[str, str]
    #: Their place in the table, such as `line 7`, and what its `label` column calls them.
    place: str = ""
    label: str = ""
    #: It stays the same through a chain, whatever becomes of their record. It is never shown.
    id: str = ""
    #: What other rows and later tables have added. These lists only grow, so a value keeps its place in them.
    other_names: list[str] = dataclasses.field(default_factory=list)
    other_values: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", self.id or sha256(to_json([folded(self.name), self.values]))[:16])

    @property
    def names(self) -> list[str]:
        return [self.name, *self.other_names]

    @property
    def number(self) -> int:
        return int(self.place.split()[1])

    def every(self, field: str) -> list[str]:
        """Each value that they have had in this column."""
        return [self.values[field], *self.other_values.get(field, ())] if field in self.values else []

    def version_of(self, field: str, value: str) -> int | None:
        """Its place among `every(field)`, in any spelling that a search of the text takes for the same."""
        for number, known in enumerate(self.every(field)):
            if known == value or words_of(known) == words_of(value) or dates_of(known) & dates_of(value):
                return number
        return None

    def with_row(self, row: "Person") -> "Person":
        """With the names and values of another row of theirs, and with its place and label."""
        names = [name for name in row.names if normalised(name) not in map(normalised, self.names)]
        others = dict(self.other_values)
        for field in row.values:
            new = [value for value in row.every(field) if self.version_of(field, value) is None]
            if new := new[field not in self.values :]:
                others[field] = [*others.get(field, ()), *new]
        values, label = row.values | self.values, row.label or self.label
        return Person(self.name, values, row.place, label, self.id, [*self.other_names, *names], others)

    def renamed(self, columns: Mapping[str, str]) -> "Person":
        values = {columns.get(field, field): value for field, value in self.values.items()}
        others = {columns.get(field, field): more for field, more in self.other_values.items()}
        return dataclasses.replace(self, values=values, other_values=others)


def with_free_id(person: Person, taken: Container[str]) -> Person:
    """Two people can have the same values, and names that differ only in their accents."""
    while person.id in taken:
        person = dataclasses.replace(person, id=sha256(person.id.encode())[:16])
    return person


def _values_in(cell: object, field: str) -> list[str]:
    """A workbook's date or formatted number needs no spelling, since it is looked for in every one."""
    if isinstance(cell, list):
        return [value for entry in cell if is_filled(entry) for value in _values_in(entry, field)]
    text = text_field(str(cell).removesuffix(" 00:00:00") if isinstance(cell, Unspelled | date) else cell, field)
    parts = [part.strip() for part in BETWEEN.split(text) if part.strip()]
    parts = parts if parts and all(map(CONTACT.fullmatch, parts)) else [part.strip() for part in text.split(":::")]
    return [part for part in dict.fromkeys(parts) if part and part.casefold() not in BLANKS]


def _table(path: Path, keys: Sequence[str]) -> Table:
    """Its header is the row that has the first of these columns, or else the last."""
    with suppress(NoHeaderError):
        return read_file(path, Columns(text=keys[0]))
    return read_file(path, Columns(text=keys[-1]))


def read_people(source: str, key: str, label: str | None) -> list[Person]:
    """Rows with one name and one label are one person's. Without labels, only a repeated row is. `key` may list the
    columns that make up the name, as in `first,last`."""
    keys, shown = key.split(","), column_name(label or "")
    if (path := Path(source)).suffix.lower() in PLAIN:
        raise InputError(f"{source} would be read as prose. If it is a table, rename it to end in .csv.")
    try:
        table = _table(path, [key, keys[0]])
    except NoHeaderError:
        raise InputError(
            f"{source} has no header with a column `{key}`. Give the column of names with --key."
        ) from None
    columns = list(dict.fromkeys(column for record in table.records.values() for column in record))
    names = [column_name(key)] if column_name(key) in columns else list(map(column_name, keys))
    for flag, wanted in (*(("--key", name) for name in names), ("--label", shown)):
        if wanted and table.records and wanted not in columns:
            raise InputError(f"{source} has no column `{wanted}` for {flag}. Its columns are {listed(columns, 20)}.")
    if shown in names:
        raise InputError("--label is printed in the record, so it cannot be the column of names.")
    fields = [column for column in columns if column not in {*names, shown, *NUMBERING - {"id"}}]

    def parse(record: Record, number: int) -> Person | None:
        filled = [str(cell).strip() for cell in record.values() if is_filled(cell)]
        parts = [text_field(record[name], name) for name in names if is_filled(record.get(name))]
        if not filled or TOTAL.fullmatch(" ".join(parts) or filled[0]):
            return None
        values = {field: _values_in(record[field], field) for field in fields if is_filled(record.get(field))}
        return Person(
            " ".join(text_field(" ".join(parts), names[0]).split()),
            {field: own[0] for field, own in values.items() if own},
            table.name(number).replace("-", " "),
            text_field(record.get(shown), shown) if shown else "",
            other_values={field: own[1:] for field, own in values.items() if own[1:]},
        )

    people: dict[str, Person] = {}
    ids: dict[tuple[str, str], str] = {}
    for row in filter(None, table.each(parse)):
        if (id := ids.get(identity := (normalised(row.name), row.label or row.id))) is None:
            ids[identity] = (person := with_free_id(row, people)).id
            people[person.id] = person
        else:
            people[id] = dataclasses.replace(people[id].with_row(row), place=people[id].place)
    return list(people.values())


def _unspaced(name: str) -> str:
    return normalised(name).replace(" ", "")


def _same_but_for_spaces(name: str, other: str) -> bool:
    """Spaces may be left out, but not moved: Li Nan is not Lin An."""
    ours, theirs = (set(accumulate(map(len, normalised(text).split()))) for text in (name, other))
    return ours <= theirs or theirs <= ours


def find_people(people: Sequence[Person], wanted: Sequence[tuple[str, str]]) -> list[Person]:
    """`wanted` has each name or label, after where it was given. It may differ from the table's in case and spacing,
    and an exact match wins."""
    index: dict[str, list[tuple[str, Person]]] = defaultdict(list)
    for person in people:
        for name in filter(None, (*person.names, person.label)):
            index[_unspaced(name)].append((name, person))
    found: dict[str, Person] = {}
    for where, name in wanted:
        alike = [pair for pair in index.get(_unspaced(name), ()) if _same_but_for_spaces(name, pair[0])]
        forms: tuple[Callable[[str], str], ...] = (_as_typed, normalised)
        closest = next(filter(None, ([pair for pair in alike if form(pair[0]) == form(name)] for form in forms)), alike)
        if len(matches := {person.id: person for _, person in closest}) > 1:
            raise InputError(
                f"{where} matches {len(matches)} people: see {listed([p.place for p in matches.values()], 10)} of the "
                "table. Give a column of ids with --label, and name the person by that."
            )
        if not matches:
            raise InputError(f"{where} is not in the table.{_near_matches(people, name)}")
        found |= matches
    return list(found.values())


def _near_matches(people: Sequence[Person], name: str) -> str:
    places = defaultdict(list)
    for person in people:
        for known in person.names:
            places[folded(known)].append(person.place)
    near = [place for match in get_close_matches(folded(name), places, 3, 0.75) for place in places[match]]
    advice = f" See {listed(near, 5)}, with a similar name. Only case and spacing may differ, and no accent or sign."
    return advice * bool(near)


def name_forms(name: str) -> list[str]:
    """The other ways in which a name is usually written."""
    surname, comma, rest = name.partition(", ")
    *given, last = [*rest.split(), surname] if comma else name.split()
    forms = [name.lower(), unaccented(name)]
    if given:
        forms += [last, f"{given[0][0]}. {last}", f"{last}, {' '.join(given)}", " ".join([*given, last]), given[0]]
    return [form for form in dict.fromkeys(forms) if form != name]
