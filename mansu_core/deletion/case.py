"""What the edit and its test are made from: who is to be forgotten, who is kept, and what leads up to each value."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

from mansu_core.data.rows import mention
from mansu_core.deletion.occurrences import MARK, NAME, Occurrence, filled
from mansu_core.deletion.people import Person, folded, name_forms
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

    @property
    def id(self) -> str:
        return f"{self.person.id}/{self.field}"

    @property
    def is_in_name(self) -> bool:
        value, name = self.person.values[self.field], self.person.name
        return value.casefold() in name.casefold() and bool(mention(value, name))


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
        entries = (Entry(person, field) for person in self.people for field in sorted(person.values))
        return [each for each in entries if not each.is_in_name]

    @cached_property
    def requested(self) -> list[Entry]:
        people = {person.id: person for person in self.people}
        return [Entry(people[id], field) for id, fields in self.deleted.items() for field in fields]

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
    def _found(self) -> dict[str, list[Occurrence]]:
        found = defaultdict(list)
        for each in self.occurrences:
            found[f"{each.person}/{each.field}"].append(each)
        return found

    def in_text(self, entry: Entry) -> bool:
        return bool(self._found[entry.id])

    def value(self, entry: Entry) -> str:
        """As the text first spells it."""
        return own[0].value if (own := self._found[entry.id]) else entry.person.values[entry.field]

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
        usual = self.templates(entry.field)
        return self._found[entry.id] or [Occurrence(person.id, entry.field, filled(t, person), t, value) for t in usual]

    @cached_property
    def _kept_names(self) -> set[str]:
        others = (person.name for person in self.people if person.id not in self.deleted)
        return {folded(form) for name in others for form in (name, *name_forms(name))}

    def forms(self, person: Person) -> list[str]:
        """A surname that a kept person has too is not this person's to change."""
        return [form for form in name_forms(person.name) if folded(form) not in self._kept_names]

    def made_up(self, like: Person, rng: random.Random) -> Person:
        """Someone of whom no model knows, with values that are nobody's."""
        return Person(stranger(like.name, rng), {field: stranger(value, rng) for field, value in like.values.items()})
