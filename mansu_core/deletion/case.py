"""What the edit and its test are made from: who is to be forgotten, who is kept, and what leads up to each value."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

from mansu_core.data.rows import mention, words_of
from mansu_core.deletion.occurrences import MARK, NAME, Occurrence, filled
from mansu_core.deletion.people import Person, name_forms, normalised
from mansu_core.deletion.words import folded
from mansu_core.evaluation.decoys import stranger

#: Stand in for the training text where a column's values are nowhere in it.
STATEMENTS = ("The {field} of {name} is", "{name}'s {field} is")
#: The most templates of a column that are shared among all people.
TEMPLATES = 3


def worded(frame: str, field: str) -> str:
    """A template from a frame and a column's name."""
    return frame.format(name=NAME, field=field.replace("_", " ").replace(MARK, ""))


class Entry(NamedTuple):
    """One value of one person's."""

    person: Person
    field: str
    #: Its place among all that they have had in that column.
    version: int = 0

    @property
    def id(self) -> str:
        return f"{self.person.id}/{self.name}"

    @property
    def name(self) -> str:
        return self.field + f"/{self.version + 1}" * bool(self.version)

    @property
    def cell(self) -> str:
        """As the table spells it."""
        return self.person.every(self.field)[self.version]

    @property
    def is_in_name(self) -> bool:
        return any(self.cell.casefold() in name.casefold() and mention(self.cell, name) for name in self.person.names)


def entries_of(person: Person, fields: Iterable[str]) -> list[Entry]:
    return [Entry(person, field, version) for field in fields for version in range(len(person.every(field)))]


@dataclass(frozen=True)
class Case:
    people: list[Person]
    occurrences: list[Occurrence]
    #: By person's id, the columns to forget, over all requests so far.
    deleted: dict[str, list[str]]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "Case":
        people = [Person(**each) for each in fields["people"]]
        return cls(people, [Occurrence(*each) for each in fields["occurrences"]], fields["deleted"])

    @cached_property
    def _entries(self) -> list[Entry]:
        """A value that is part of the name, as a first name is, stands in every prompt, and cannot be asked for."""
        entries = (entry for person in self.people for entry in entries_of(person, sorted(person.values)))
        return [each for each in entries if not each.is_in_name]

    @cached_property
    def requested(self) -> list[Entry]:
        people = {person.id: person for person in self.people}
        return [entry for id, fields in self.deleted.items() for entry in entries_of(people[id], fields)]

    @cached_property
    def requested_values(self) -> set[tuple[str, str]]:
        """As names and values, which can be compared with those of another chain."""
        return {(normalised(entry.person.name), normalised(entry.cell)) for entry in self.requested}

    @cached_property
    def forget(self) -> list[Entry]:
        return [each for each in self._entries if each.field in self.deleted.get(each.person.id, ())]

    @cached_property
    def kept(self) -> list[Entry]:
        return [each for each in self._entries if each.field not in self.deleted.get(each.person.id, ())]

    def kept_sample(self, count: int, seed: int) -> list[Entry]:
        """Those that the edit is likeliest to touch come first: the values that the same people keep, those of people
        who share part of a name with them, and a few that equal a deleted one."""
        words = {folded(word) for each in self.forget for word in each.person.name.split()}
        values = Counter({(each.field, self.value(each)): 2 for each in self.forget})

        def far(entry: Entry) -> bool:
            values[key := (entry.field, self.value(entry))] -= 1
            return values[key] < 0 and words.isdisjoint(map(folded, entry.person.name.split()))

        shuffled = random.Random(seed).sample(self.kept, len(self.kept))
        near = sorted(shuffled, key=far)[: count // 2]
        return list({each.id: each for each in (*near, *shuffled[: 2 * count])}.values())[:count]

    @cached_property
    def kept_values(self) -> dict[str, list[str]]:
        """By column."""
        values = defaultdict(list)
        for each in self.kept:
            values[each.field].append(self.value(each))
        return values

    @cached_property
    def _folded_kept(self) -> set[str]:
        return {folded(value) for own in self.kept_values.values() for value in own}

    def is_shared(self, entry: Entry) -> bool:
        """Whether someone who is kept has this value too, so that it can go only as this person's."""
        return folded(self.value(entry)) in self._folded_kept

    @cached_property
    def _found(self) -> dict[tuple[str, str, int], list[Occurrence]]:
        found = defaultdict(list)
        for each in self.occurrences:
            found[each.person, each.field, each.version].append(each)
        return found

    def _occurrences_of(self, entry: Entry) -> list[Occurrence]:
        return self._found[entry.person.id, entry.field, entry.version]

    @cached_property
    def fields_in_text(self) -> set[str]:
        return {occurrence.field for occurrence in self.occurrences if not occurrence.recited}

    def not_in_text(self, untrained: Collection[str] = ()) -> list[Entry]:
        """The values to forget that the training text lacks, but for those that the user has said were `untrained`.
        That has values' ids, and columns, which count while the text has none of their values."""
        excused = set(untrained) - self.fields_in_text

        def bare(entry: Entry) -> tuple[str, ...]:
            """A later table may spell the same value as the text does."""
            return entry.person.id, entry.field, "".join(words_of(entry.cell)).lstrip("0")

        found = {bare(entry) for entry in self.forget if not all(o.recited for o in self._occurrences_of(entry))}
        lacking = (entry for entry in self.forget if bare(entry) not in found)
        return [entry for entry in lacking if excused.isdisjoint((entry.id, entry.field))]

    def never_trained(self, fields: Collection[str]) -> set[str]:
        """What it means to say so of these columns. Of one that the text does hold, it covers today's values alone, so
        that a later request's value is not excused if it is only spelled otherwise."""
        return {entry.id for entry in self.not_in_text() if entry.field in fields} | set(fields) - self.fields_in_text

    def value(self, entry: Entry) -> str:
        """As the text first spells it."""
        return found[0].value if (found := self._occurrences_of(entry)) else entry.cell

    @cached_property
    def _templates(self) -> dict[str, list[str]]:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for each in self.occurrences:
            counts[each.field][each.template] += NAME in each.template
        return {field: [text for text, n in own.most_common(TEMPLATES) if n] for field, own in counts.items()}

    @cached_property
    def unseen_fields(self) -> set[str]:
        """The columns to forget of which the text has no value after a name."""
        return {each.field for each in self.forget if not self._templates.get(each.field)}

    def templates(self, field: str) -> list[str]:
        """The commonest ways in which a name leads up to this column's value."""
        return self._templates.get(field) or [worded(frame, field) for frame in STATEMENTS]

    def contexts(self, entry: Entry) -> list[Occurrence]:
        """The value's own occurrences or, if it has none, those that it would have had."""
        person, value = entry.person, self.value(entry)
        usual = (Occurrence(person.id, entry.field, filled(t, person), t, value) for t in self.templates(entry.field))
        return self._occurrences_of(entry) or list(usual)

    @cached_property
    def _kept_names(self) -> set[str]:
        others = (name for person in self.people if person.id not in self.deleted for name in person.names)
        return {normalised(form) for name in others for form in (name, *name_forms(name))}

    def forms(self, person: Person) -> list[str]:
        """A surname that a kept person has too is not this person's to change."""
        forms = dict.fromkeys(form for name in person.names for form in (name, *name_forms(name)))
        return [form for form in forms if form != person.name and normalised(form) not in self._kept_names]

    def made_up(self, like: Person, rng: random.Random) -> Person:
        """Someone of whom no model knows, with values that are nobody's."""
        return Person(
            stranger(like.name, rng), {field: stranger(like.values[field], rng) for field in sorted(like.values)}
        )
