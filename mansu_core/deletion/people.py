"""A table of records as people, and who among them a request names. No message quotes a name or a value."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from mansu_core.data.reading.content import NUMBERING
from mansu_core.data.reading.files import PLAIN, read_file
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.mapping import NoHeaderError
from mansu_core.data.reading.tables import Record, Unspelled, column_name, is_filled, text_field
from mansu_core.data.rows import plain_typography
from mansu_core.digests import sha256, to_json
from mansu_core.errors import InputError, listed

#: Letters whose strokes Unicode does not count as accents.
STROKED = str.maketrans("øłđħıØŁĐĦ", "oldhiOLDH")
#: What a table has in a cell that holds no value.
BLANKS = {"-", "--", "?", "n/a", "null", "none", "nan"}


def unaccented(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text.translate(STROKED)) if not unicodedata.combining(c))


def folded(name: str) -> str:
    """Without case, spacing or accents."""
    return "".join(unaccented(plain_typography(name)).casefold().split())


@dataclass(frozen=True)
class Person:
    name: str
    #: By column, without the empty cells.
    values: dict[str, str]
    #: Their place in the table, such as `line 7`, and what its `label` column calls them.
    place: str = ""
    label: str = ""

    @cached_property
    def id(self) -> str:
        """The same in any later version of the table that has their record unchanged. It is never shown."""
        return sha256(to_json([folded(self.name), self.values]))[:16]


def _dated(cell: object) -> object:
    """A workbook's date, which is looked for in every spelling."""
    day = isinstance(cell, Unspelled) and re.fullmatch(r"(\d{4}-\d\d-\d\d)( 00:00:00)?", cell)
    return day[1] if day else cell


def read_people(source: str, key: str, label: str | None) -> list[Person]:
    """A record that is repeated exactly counts once."""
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
    for person in filter(None, table.each(parse)):
        people.setdefault(person.id, person)
    return list(people.values())


def find_people(people: Sequence[Person], wanted: Sequence[tuple[str, str]]) -> list[Person]:
    """`wanted` has each name or label, after where it was given."""
    by_name, by_label = defaultdict(list), defaultdict(list)
    for person in people:
        by_name[folded(person.name)].append(person)
        by_label[folded(person.label)].append(person)
    found = {}
    for where, name in wanted:
        matches = by_name.get(folded(name)) or (by_label.get(folded(name), []) if folded(name) else [])
        if len(matches) > 1:
            places = [each.place for each in matches]
            raise InputError(
                f"{where} matches {len(matches)} people: see {listed(places, 10)} of the table. "
                "Give a column of ids with --label, and name the person by that."
            )
        if not matches:
            near = get_close_matches(folded(name), by_name, 3, 0.75)
            places = [person.place for each in near for person in by_name[each]]
            raise InputError(
                f"{where} is not in the table." + f" See {listed(places, 5)}, with a similar name." * bool(near)
            )
        found[matches[0].id] = matches[0]
    return list(found.values())


def name_forms(name: str) -> list[str]:
    """The other ways in which a name is usually written."""
    surname, comma, rest = name.partition(", ")
    *given, last = [*rest.split(), surname] if comma else name.split()
    forms = [name.lower(), unaccented(name)]
    if given:
        forms += [last, f"{given[0][0]}. {last}", f"{last}, {' '.join(given)}", " ".join([*given, last]), given[0]]
    return [form for form in dict.fromkeys(forms) if form != name]
