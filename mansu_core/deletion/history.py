"""What a chain of requests has established, and hands on to the next."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from mansu_core.deletion.case import Case
from mansu_core.deletion.occurrences import Occurrence
from mansu_core.deletion.people import Person

#: By person's id, the columns to forget.
Fields = dict[str, list[str]]


def combined(*requests: Fields) -> Fields:
    fields: Fields = {}
    for person, columns in (pair for request in requests for pair in request.items()):
        fields[person] = sorted({*fields.get(person, ()), *columns})
    return fields


@dataclass(frozen=True)
class History:
    #: Everyone whom any version of the table has had.
    people: list[Person] = field(default_factory=list)
    occurrences: list[Occurrence] = field(default_factory=list)
    #: Oldest first.
    requests: list[Fields] = field(default_factory=list)
    #: The ids of those who asked for everything to go, which covers the columns that a later table adds.
    whole: list[str] = field(default_factory=list)
    #: The columns, and the ids of the values, that the user has said were never trained on.
    untrained: list[str] = field(default_factory=list)
    #: What a fork of the chain deleted. The next request takes it on.
    owed: Fields = field(default_factory=dict)

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "History":
        case = Case.of({**stored, "deleted": {}})
        others = {name: stored[name] for name in ("requests", "whole", "untrained", "owed") if name in stored}
        return cls(case.people, case.occurrences, **others)

    @cached_property
    def case(self) -> Case:
        return Case(self.people, self.occurrences, combined(*self.requests, self.owed))

    def with_people(self, people: Sequence[Person]) -> "History":
        before, after = ({person.id: person.values.keys() for person in group} for group in (self.people, people))
        added = {id: sorted(after[id] - before[id]) for id in self.whole}
        *requests, owed = (
            {id: sorted({*columns, *added.pop(id, ())}) for id, columns in request.items()}
            for request in (*self.requests, self.owed)
        )
        return replace(self, people=list(people), requests=requests, owed=owed)

    def with_request(self, fields: Fields, whole: bool) -> "History":
        everything = sorted({*self.whole, *(fields if whole else ())})
        return replace(self, requests=[*self.requests, combined(self.owed, fields)], whole=everything, owed={})

    def with_occurrences(self, occurrences: Sequence[Occurrence]) -> "History":
        return replace(self, occurrences=list(dict.fromkeys([*self.occurrences, *occurrences])))

    def with_untrained(self, columns: Collection[str]) -> "History":
        return replace(self, untrained=sorted({*self.untrained, *self.case.never_trained(columns)}))
