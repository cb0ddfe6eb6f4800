"""Whether a table gives its answers as text, as letters or as positions. One reading must fit all of its rows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from string import ascii_uppercase

from mansu_core.data.reading.tables import Number, Table
from mansu_core.data.rows import canonical
from mansu_core.errors import InputError

READINGS = {
    "text": "the choice's text",
    "letter": "its letter or label",
    "index": "its position from 0",
    "number": "its position from 1",
}


@dataclass(frozen=True)
class Marked:
    answer: str
    choices: tuple[str, ...]
    #: The row's own names for its choices, as ARC has.
    labels: tuple[str, ...] = ()

    def position(self, reading: str) -> int | None:
        if reading == "text":
            exact = [n for n, choice in enumerate(self.choices) if choice == self.answer]
            near = [n for n, choice in enumerate(self.choices) if canonical(choice) == canonical(self.answer)]
            return exact[0] if exact else near[0] if len(near) == 1 else None
        mark, count = self.answer.strip("().").upper(), len(self.choices)
        if reading == "letter":
            labels = [label.upper() for label in self.labels] or list(ascii_uppercase[:count])
            return labels.index(mark) if mark in labels else None
        position = int(float(mark)) - (reading == "number") if re.fullmatch(r"[1-9]?\d(\.0)?", mark) else -1
        return position if 0 <= position < count else None


def settle(table: Table, marked: Mapping[int, Marked], given: str) -> tuple[str, dict[int, str]]:
    """The reading, and each row's answer under it."""
    tried = list(READINGS) if given == "auto" else [given]
    if given == "auto" and any(row.labels for row in marked.values()):
        tried = ["letter"] if all(row.position("letter") is not None for row in marked.values()) else tried
    positions = {reading: {n: row.position(reading) for n, row in marked.items()} for reading in tried}
    answers = {
        reading: {n: marked[n].choices[place] for n, place in places.items() if place is not None}
        for reading, places in positions.items()
    }
    fitting = [reading for reading in tried if len(answers[reading]) == len(marked)]
    if not fitting:
        best = max(tried, key=lambda reading: len(answers[reading]))
        raise InputError(
            f"{table.where(min(marked.keys() - answers[best]))}: the answer is not among its choices, "
            f"read as {READINGS[best]}. Give every answer in the same way."
        )
    # JSON Lines tell text from numbers, so a quoted answer that is one of the choices means that choice.
    quoted = table.format == "JSON Lines" and not any(isinstance(row.answer, Number) for row in marked.values())
    if not (quoted and fitting[0] == "text") and any(answers[each] != answers[fitting[0]] for each in fitting):
        options = ", or ".join(f"`--set columns.answer_is={each}` for {READINGS[each]}" for each in fitting)
        raise InputError(f"The answers in {table.source} are ambiguous. Say what they are with {options}.")
    return fitting[0], answers[fitting[0]]
