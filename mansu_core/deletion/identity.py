"""Who is who from one version of a table to the next. A person keeps their id, and every name and value that any
version gave them. No message quotes a name or a value."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from mansu_core.deletion.people import Person, normalised, with_free_id
from mansu_core.deletion.words import folded
from mansu_core.errors import InputError, listed
from mansu_core.evaluation.decoys import is_secret

ID_COLUMN = re.compile(r"(.*_)?(id|uuid)")
EARLIER = " in an earlier version"


class Match(NamedTuple):
    """A row of the new table, and someone whom it may be."""

    certain: bool
    strength: float
    row: int
    person: str


def cells(people: Sequence[Person]) -> dict[str, list[str]]:
    """By column."""
    columns: dict[str, list[str]] = defaultdict(list)
    for person in people:
        for field in person.values:
            columns[field] += map(normalised, person.every(field))
    return columns


def renamed_columns(known: Sequence[Person], rows: Sequence[Person]) -> dict[str, str]:
    """The earlier name of each new column that holds most of the values of one that has gone."""
    before, after = ({field: set(values) for field, values in cells(people).items()} for people in (known, rows))
    pairs = ((new, old) for new in sorted(after.keys() - before) for old in sorted(before.keys() - after))
    alike = {
        old: new for new, old in pairs if 2 * len(before[old] & after[new]) > min(len(before[old]), len(after[new]))
    }
    return {new: old for old, new in alike.items()}


def _given_name(name: str) -> str:
    return folded("".join(name.rpartition(", ")[2].split()[:1]))


@dataclass(frozen=True)
class NewTable:
    known: Sequence[Person]
    rows: Sequence[Person]
    deleted: Collection[str]
    #: The column that held the labels before, and the one that does now.
    labels: tuple[str, str]

    @cached_property
    def id_columns(self) -> set[str]:
        unique = {field for field, values in cells(self.rows).items() if len(set(values)) == len(values)}
        return {*filter(None, self.labels), *filter(ID_COLUMN.fullmatch, unique)}

    @cached_property
    def common_fields(self) -> list[str]:
        before, after = ({field for person in people for field in person.values} for people in (self.known, self.rows))
        return sorted(before & after - self.id_columns)

    @cached_property
    def owners(self) -> Counter[tuple[str, str]]:
        return Counter((field, value) for field, values in cells(self.known).items() for value in values)

    def ids(self, person: Person, label: str) -> dict[str, set[str]]:
        ids = {
            column: {*person.every(column), *[person.label] * (column == label)} - {""} for column in self.id_columns
        }
        return {column: set(map(normalised, values)) for column, values in ids.items() if values}

    def clues(self, person: Person, label: str) -> Iterator[Hashable]:
        """Only a row and a person with one of these in common are compared."""
        yield from map(normalised, person.names)
        yield from ((column, value) for column, values in self.ids(person, label).items() for value in values)
        values = [(field, normalised(value)) for field in self.common_fields for value in person.every(field)]
        yield from (value for value in values if self.owners[value] == 1)
        yield _given_name(person.name), *values

    def compare(self, number: int, person: Person) -> Match | None:
        """An id decides, if a name or a value bears it out. Without one, the name and the values must agree."""
        row, before = self.rows[number], self.ids(person, self.labels[0])
        ids = [bool(values & before[c]) for c, values in self.ids(row, self.labels[1]).items() if c in before]
        fields = [field for field in self.common_fields if field in row.values and field in person.values]
        agreed = [(f, row.values[f]) for f in fields if normalised(row.values[f]) in map(normalised, person.every(f))]
        rare = [value for field, value in agreed if self.owners[field, normalised(value)] == 1]
        telling, share = len(rare) > 1 or any(map(is_secret, rare)), len(agreed) / max(1, len(fields))
        named, kept = normalised(row.name) in map(normalised, person.names), person.id not in self.deleted
        same_given_name = _given_name(row.name) in map(_given_name, person.names)
        if any(ids):
            words = {folded(word) for name in person.names for word in name.split()}
            possible, certain = True, telling or not words.isdisjoint(map(folded, row.name.split()))
        elif ids:
            # An export may have numbered its rows afresh.
            possible, certain = named and (telling or share == 1), kept
        elif named:
            possible, certain = True, kept or telling or share >= 0.5
        else:
            possible = (telling and (same_given_name or share > 0.5)) or (same_given_name and share == 1)
            certain = telling and same_given_name
        return Match(certain, 2 * (named + any(ids) + telling) + share, number, person.id) if possible else None

    def matches(self) -> list[Match]:
        """The best first."""
        index = defaultdict(list)
        for person in self.known:
            for clue in self.clues(person, self.labels[0]):
                index[clue].append(person)
        matches: list[Match] = []
        for number, row in enumerate(self.rows):
            candidates = {
                person.id: person for clue in self.clues(row, self.labels[1]) for person in index.get(clue, ())
            }
            matches += filter(None, (self.compare(number, person) for person in candidates.values()))
        return sorted(matches, key=lambda match: (-match.strength, not match.certain))

    def identify(self, said: Mapping[int, bool]) -> tuple[dict[int, str], list[Match]]:
        """The person of each row that has one, and the matches that are in doubt. `said` has, by a row's number in its
        file, whether the user has said that it is someone known."""
        matches = [match for match in self.matches() if said.get(self.rows[match.row].number, True)]
        by_row, by_person = defaultdict(list), defaultdict(list)
        for match in matches:
            by_row[match.row].append(match)
            by_person[match.person].append(match)
        people: dict[int, str] = {}
        taken: set[str] = set()
        doubts: dict[int, Match] = {}
        for match in (match for match in matches if match.row not in people and match.row not in doubts):
            rivals = [m for m in (*by_row[match.row], *by_person[match.person]) if m.strength == match.strength]
            tied = any(m != match and m.row not in people and m.person not in taken for m in rivals)
            # A second row with a deleted person's name and values must not be kept unasked.
            if match.person in taken and not (match.certain and match.strength >= 4 and match.person in self.deleted):
                continue
            if (match.certain and not tied and match.person not in taken) or self.rows[match.row].number in said:
                people[match.row] = match.person
                taken.add(match.person)
            else:
                doubts[match.row] = match
        return people, list(doubts.values())

    def merged(self, identified: Mapping[int, str]) -> tuple[dict[str, Person], list[str]]:
        """Everyone, by id, and the id of each row. Someone whom the table has dropped is still in the model."""
        people = {p.id: replace(p, place=p.place.removesuffix(EARLIER) + EARLIER) for p in self.known}
        ids = []
        for number, row in enumerate(self.rows):
            person = people[identified[number]].with_row(row) if number in identified else with_free_id(row, people)
            people[person.id] = person
            ids.append(person.id)
        return people, ids

    def people(self, said: Mapping[int, bool]) -> list[Person]:
        identified, doubts = self.identify(said)
        if doubts:
            row, person = self.rows[doubts[0].row], next(p for p in self.known if p.id == doubts[0].person)
            others = [self.rows[match.row].place for match in doubts[1:]]
            raise InputError(
                f"It is not clear whether {row.place} of the table is the person who was at "
                f"{person.place.removesuffix(EARLIER)}{EARLIER}{', and was deleted' * (person.id in self.deleted)}. "
                f"Say which it is, with `--set same_person={row.number}` or `--set new_person={row.number}`."
                + f" The same goes for {listed(others, 20)}."
                * bool(others)
            )
        for number in {n for n, same in said.items() if same} - {self.rows[row].number for row in identified}:
            raise InputError(f"`same_person` has {number}, and no row with that number is like anyone in the chain.")
        return list(self.merged(identified)[0].values())
