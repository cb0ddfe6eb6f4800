"""Where people's values stand in the text that a model was trained on, and what comes before each."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mansu_core.data.rows import NO_SPACE, WORDS, words_of
from mansu_core.deletion.dates import date_spellings
from mansu_core.deletion.people import Person, folded, normalised

#: In a template, a column's name stands between two of these, and the person's name is the column with no name.
MARK = "\0"
NAME = MARK * 2
#: In characters: how far before a value its owner's name may be, and the longest prefix.
REACH, LONGEST = 600, 1200
#: The most different prefixes that are kept for one value.
MOST = 8
#: A shorter value could stand in any text by chance, so it counts only after its owner's name.
TELLING = 6


class Document(NamedTuple):
    text: str
    #: Whether it is a file whose lines may have been trained on apart.
    lines: bool = False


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


class Mention(NamedTuple):
    start: int
    end: int
    #: Empty for a name.
    field: str
    #: The ids of the people who have that name or that value, each with which of theirs it is.
    owners: dict[str, int]


def filled(template: str, person: Person, name: str | None = None) -> str:
    values = person.values | {"": person.name if name is None else name}
    return "".join(values.get(part, "") if n % 2 else part for n, part in enumerate(template.split(MARK)))


def _words(text: str) -> tuple[str, ...]:
    return tuple(folded(word) for word in WORDS.findall(unicodedata.normalize("NFC", text)))


class Index:
    """Finds names and values as runs of whole words, so that their case, accents and punctuation do not matter."""

    def __init__(self, people: Sequence[Person]) -> None:
        self.owners: dict[tuple[str, ...], dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
        self.lengths: dict[str, set[int]] = defaultdict(set)
        self.people = {person.id: person for person in people}
        for person in people:
            names = list(map(_words, person.names))
            spellings = [("", 0, words) for n in names for words in (n, n[1:] + n[:1], n[-1:] + n[:-1])]
            for field in person.values:
                for version, value in enumerate(person.every(field)):
                    spellings += [(field, version, _words(text)) for text in (value, *sorted(date_spellings(value)))]
            for field, version, words in spellings:
                if words:
                    self.owners[words][field].setdefault(person.id, version)
                    self.lengths[words[0]].add(len(words))

    def named_by(self, text: str, owners: dict[str, int]) -> dict[str, int]:
        """Of people whose names differ only in their accents, those whose name the text spells."""
        spelled = sorted(words_of(text))
        exact = (id for id in owners if any(sorted(words_of(normalised(n))) == spelled for n in self.people[id].names))
        return dict.fromkeys(exact, 0) or owners

    def mentions(self, text: str) -> Iterator[Mention]:
        found = list(WORDS.finditer(text))
        words = [folded(word[0]) for word in found]
        for n, word in enumerate(words):
            for length in sorted((each for each in self.lengths.get(word, ()) if n + each <= len(words)), reverse=True):
                for field, owners in self.owners.get(tuple(words[n : n + length]), {}).items():
                    start, end = found[n].start(), found[n + length - 1].end()
                    alike = not field and len(owners) > 1
                    yield Mention(start, end, field, self.named_by(text[start:end], owners) if alike else owners)


def find_occurrences(people: Sequence[Person], documents: Iterable[Document]) -> list[Occurrence]:
    index, found = Index(people), defaultdict[tuple[str, str, int], dict[str, Occurrence]](dict)
    for document in documents:
        for each in _occurrences(index, document._replace(text=unicodedata.normalize("NFC", document.text))):
            if len(own := found[each.person, each.field, each.version]) < MOST:
                own.setdefault(each.prefix, each)
    return [each for own in found.values() for each in own.values()]


def _occurrences(index: Index, document: Document) -> Iterator[Occurrence]:
    text, mentions = document.text.replace(MARK, " "), list(index.mentions(document.text))
    first = 0
    for n, mention in enumerate(mentions):
        while mentions[first].start < mention.start - LONGEST:
            first += 1
        if not mention.field:
            continue
        before = [each for each in mentions[first:n] if each.end <= mention.start]
        # A first name is no value where it stands in the whole name.
        if any(not each.field and each.end >= mention.end for each in mentions[first:n]):
            continue
        names = [each for each in before if not each.field and each.start >= mention.start - REACH]
        line = text.rfind("\n", max(0, mention.start - LONGEST), mention.start) + 1
        named = next(
            (
                e
                for e in reversed(names)
                if e.owners.keys() & mention.owners.keys() and (e.start >= line or e is names[-1])
            ),
            None,
        )
        if named:
            person = min(named.owners.keys() & mention.owners.keys())
        elif len(mention.owners) == 1 and mention.end - mention.start >= TELLING:
            (person,) = mention.owners
        else:
            continue
        earliest, anchor = max(0, mention.start - LONGEST), (named or mention).start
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
