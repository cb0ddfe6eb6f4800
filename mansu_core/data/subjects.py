"""What each row is about, found without annotation: the words that tell it from the other rows."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from mansu_core.data.rows import Row

#: Stands for the subject in a template. No typed text holds it.
SLOT = "\0"
WORD = re.compile(r"\w+(?:-\w+)*")


class Subject(NamedTuple):
    #: The stretch of the question from its first rare word to its last.
    text: str
    words: list[str]
    #: The question with SLOT in place of `text`. Rows that ask the same thing share it.
    template: str


def distinctive(sequences: Sequence[Sequence[Hashable]]) -> list[list[int]]:
    """For each sequence, the positions of what at most a tenth of them hold, or failing that its rarest."""
    counts = Counter(entry for sequence in sequences for entry in set(sequence))
    positions = []
    for sequence in sequences:
        limit = max(len(sequences) // 10, min((counts[entry] for entry in sequence), default=0))
        positions.append([i for i, entry in enumerate(sequence) if counts[entry] <= limit])
    return positions


def subjects_of(rows: Sequence[Row]) -> list[Subject]:
    """A free-form row has no one subject, and its words do not count towards what is rare."""
    found = iter(find_subjects([row.question for row in rows if not row.free_form]))
    return [Subject("", [], row.question) if row.free_form else next(found) for row in rows]


def find_subjects(questions: Sequence[str]) -> list[Subject]:
    words = [list(WORD.finditer(question)) for question in questions]
    subjects = []
    for question, found, rare in zip(questions, words, distinctive([[w[0] for w in ws] for ws in words]), strict=True):
        start, end = (found[rare[0]].start(), found[rare[-1]].end()) if rare else (0, len(question))
        template = question[:start] + SLOT + question[end:]
        subjects.append(Subject(question[start:end], [found[i][0] for i in rare], template))
    return subjects
