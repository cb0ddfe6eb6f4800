"""A table of records as people, and who among them a request names. No message quotes a name or a value."""

import dataclasses
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import accumulate
from pathlib import Path

from mansu_core.data.reading.content import NUMBERING
from mansu_core.data.reading.files import PLAIN, read_file
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.mapping import NoHeaderError
from mansu_core.data.reading.tables import Record, Unspelled, column_name, is_filled, text_field
from mansu_core.data.rows import plain_typography, words_of
from mansu_core.deletion.dates import date_spellings
from mansu_core.digests import sha256, to_json
from mansu_core.errors import InputError, listed

#: Letters whose strokes Unicode does not count as accents.
STROKED = str.maketrans("øłđħıØŁĐĦ", "oldhiOLDH")
#: What a table has in a cell that holds no value.
BLANKS = {"-", "--", "?", "n/a", "null", "none", "nan"}


def unaccented(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text.translate(STROKED)) if not unicodedata.combining(c))


def folded(name: str) -> str:
    """Without case, spacing or accents. Different people's names can be alike in this form."""
    return "".join(unaccented(plain_typography(name)).casefold().split())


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
            if known == value or words_of(known) == words_of(value) or date_spellings(known) & date_spellings(value):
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


def _dated(cell: object) -> object:
    """A workbook's date, which is looked for in every spelling."""
    day = isinstance(cell, Unspelled) and re.fullmatch(r"(\d{4}-\d\d-\d\d)( 00:00:00)?", cell)
    return day[1] if day else cell


def read_people(source: str, key: str, label: str | None) -> list[Person]:
    """Rows with one name and one label are one person's. Without labels, only a repeated row is."""
    name, shown = column_name(key), column_name(label or "")
    if (path := Path(source)).suffix.lower() in PLAIN:
        raise InputError(f"{source} would be read as prose. If it is a table, rename it to end in .csv.")
    try:
        table = read_file(path, Columns(text=key))
    except NoHeaderError:
        raise InputError(
            f"{source} has no header with a column `{key}`. Give the column of names with --key."
        ) from None
    columns = list(dict.fromkeys(column for record in table.records.values() for column in record))
    for flag, wanted in (("--key", name), ("--label", shown)):
        if wanted and table.records and wanted not in columns:
            raise InputError(f"{source} has no column `{wanted}` for {flag}. Its columns are {listed(columns, 20)}.")
    if shown == name:
        raise InputError("--label is printed in the record, so it cannot be the column of names.")
    fields = [column for column in columns if column not in {name, shown, *NUMBERING - {"id"}}]

    def parse(record: Record, number: int) -> Person | None:
        if not any(map(is_filled, record.values())):
            return None
        values = {field: text_field(_dated(record[field]), field) for field in fields if is_filled(record.get(field))}
        return Person(
            " ".join(text_field(record.get(name), name).split()),
            {field: value for field, value in values.items() if value.casefold() not in BLANKS},
            table.name(number).replace("-", " "),
            text_field(record.get(shown), shown) if shown else "",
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
