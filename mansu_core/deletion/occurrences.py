"""Where people's values stand in the text that a model was trained on, and what comes before each."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mansu_core.data.rows import NO_SPACE, WORDS
from mansu_core.deletion.mentions import Document, Index, Mention, attribute
from mansu_core.deletion.people import Person

#: In a template, a column's name stands between two of these, and the person's name is the column with no name.
MARK = "\0"
NAME = MARK * 2
#: The longest prefix, in characters.
LONGEST = 1200
#: The most different prefixes that are kept for one value.
MOST = 8


class Occurrence(NamedTuple):
    person: str
    field: str
    prefix: str
    #: The prefix with slots for the person's name and other values.
    template: str
    #: As the text spells it.
    value: str
    #: Which of the person's values in that column it is.
    version: int = 0
    #: Whether the model wrote it, where the training text had nothing.
    recited: bool = False


def filled(template: str, person: Person, name: str | None = None) -> str:
    values = person.values | {"": person.name if name is None else name}
    return "".join(values.get(part, "") if n % 2 else part for n, part in enumerate(template.split(MARK)))


def find_occurrences(index: Index, documents: Iterable[Document]) -> list[Occurrence]:
    found = defaultdict[tuple[str, str, int], dict[str, Occurrence]](dict)
    for document in documents:
        for each in _occurrences(index, document._replace(text=unicodedata.normalize("NFC", document.text))):
            if len(own := found[each.person, each.field, each.version]) < MOST:
                own.setdefault(each.prefix, each)
    return [each for own in found.values() for each in own.values()]


def _occurrences(index: Index, document: Document) -> Iterator[Occurrence]:
    text, mentions = document.text.replace(MARK, " "), index.mentions(document.text)
    first = 0
    for n, (mention, people, anchor) in enumerate(attribute(document, mentions)):
        while mentions[first].start < mention.start - LONGEST:
            first += 1
        if not (mention.field and people):
            continue
        before, person = [each for each in mentions[first:n] if each.end <= mention.start], min(people)
        earliest = max(0, mention.start - LONGEST)
        start = max(earliest, text.rfind("\n", earliest, anchor) + 1) if document.lines or earliest else 0
        own = [each for each in before if each.start >= start and person in each.owners]
        version = mention.owners[person]
        if any((each.field, each.owners[person]) == (mention.field, version) for each in own):
            continue  # Any model can copy a value from its prompt.
        begin, end = _with_its_marks(text, mention, index.people[person].every(mention.field)[version])
        prefix, template = (as_prefix(each) for each in (text[start:begin], _with_slots(text, start, begin, own)))
        yield Occurrence(person, mention.field, prefix, template, text[begin:end], version)


def _with_its_marks(text: str, mention: Mention, value: str) -> tuple[int, int]:
    """A value may open or close with punctuation, as a phone number does with a plus."""
    words = list(WORDS.finditer(value))
    opening, closing = value[: words[0].start()], value[words[-1].end() :]
    start, end = mention.start, mention.end
    return start - len(opening) * text.endswith(opening, 0, start), end + len(closing) * text.startswith(closing, end)


def _with_slots(text: str, start: int, end: int, mentions: Sequence[Mention]) -> str:
    parts = []
    for each in mentions:
        if each.start >= start:
            parts += [text[start : each.start], MARK, each.field, MARK]
            start = each.end
    return "".join(parts) + text[start:end]


def as_prefix(prefix: str) -> str:
    """As prompts are kept: without the space before the value, and marked if there is none."""
    if prefix.endswith(" ") and prefix.strip():
        return prefix.removesuffix(" ")
    return prefix + NO_SPACE if prefix.strip() else "\n"
