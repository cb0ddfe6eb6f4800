"""Where a text has people's names and values, and whose each is. The test and the redaction share this search."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

from mansu_core.data.rows import words_of
from mansu_core.deletion.dates import dates_at, dates_of
from mansu_core.deletion.people import Person, normalised
from mansu_core.deletion.spellings import INTERNATIONAL, PART, key_of, lead_lengths, name_keys, part_keys, value_keys
from mansu_core.deletion.words import Words, unescaped

#: In characters: how far from a value its owner's name may be.
REACH = 600
#: A shorter value could stand in any text by chance, so it counts only beside its owner's name.
TELLING = 6
#: Keys are listed by their first characters. A name's word may be inflected by so many letters.
HEAD, ENDING = 3, 4
#: By person's id, which of their values in a column it is.
Owners = dict[str, int]


class Document(NamedTuple):
    text: str
    #: Whether it is a file whose lines may have been trained on apart.
    lines: bool = False
    #: The length of its prompt, if only the rest is trained on.
    prompt: int = 0


class Mention(NamedTuple):
    start: int
    end: int
    #: Empty for a name.
    field: str
    owners: Owners
    #: Whether it is only a part, such as a surname, and whether it is a date.
    partial: bool = False
    dated: bool = False


class Attribution(NamedTuple):
    mention: Mention
    #: The ids of those whose it is here. There are several only for people of one name, and none if nothing tells.
    people: Collection[str]
    #: Where the name stands that says so, or else the mention.
    anchor: int


class Index:
    """Everyone's names and values, and the parts of those of the `wanted` people."""

    def __init__(self, people: Sequence[Person], wanted: Collection[str] = ()) -> None:
        self.people = {person.id: person for person in people}
        self.entries: dict[str, dict[tuple[str, bool, bool], Owners]] = defaultdict(dict)
        self.stems: dict[str, list[tuple[str, int, str]]] = defaultdict(list)
        keys_by_value: dict[str, tuple[set[str], bool]] = {}
        for person in people:
            self._add(person, "", 0, {key for name in person.names for key in name_keys(name)})
            for field in person.values:
                for version, value in enumerate(person.every(field)):
                    if value not in keys_by_value:
                        keys_by_value[value] = value_keys(value) | (dates := dates_of(value)), bool(dates)
                    keys, dated = keys_by_value[value]
                    self._add(person, field, version, keys, dated=dated)
                    if person.id in wanted:
                        self._add(person, field, version, part_keys(value), partial=True)
            if person.id in wanted:
                self._add_name_parts(person)
        self.has_dates = any(dated for _, dated in keys_by_value.values())
        self.lengths: dict[str, set[int]] = defaultdict(set)
        for key in self.entries:
            self.lengths[key[:HEAD] if len(key) >= HEAD else key[0]].add(len(key))

    def _add(
        self, person: Person, field: str, version: int, keys: set[str], partial: bool = False, dated: bool = False
    ) -> None:
        for key in keys:
            self.entries[key].setdefault((field, partial, dated), {}).setdefault(person.id, version)

    def _add_name_parts(self, person: Person) -> None:
        self._add(person, "label", 0, {key_of(person.label)} - {""}, partial=True)
        for part in (key_of(word) for name in person.names for word in re.split(r"[\s,-]+", name)):
            self._add(person, "", 0, {part} if len(part) > 1 else set(), partial=True)
            if len(part) >= PART and part.isalpha():
                stem = part[:-1] if len(part) > PART and part[-1] in "aeiouyаеиояыь" else part
                self.stems[stem[:PART]].append((stem, len(part) + ENDING, person.id))

    def mentions(self, text: str) -> list[Mention]:
        """In order, and without those that are only a piece of a whole name or of a longer mention of their owner."""
        found = list(self._matches(text))
        if read := unescaped(text):
            found += [m._replace(start=read[1][m.start], end=read[1][m.end]) for m in self._matches(read[0])]
        kept, open_ones = [], list[Mention]()
        for mention in sorted(found, key=lambda m: (m.start, -m.end, m.partial)):
            open_ones = [earlier for earlier in open_ones if earlier.end > mention.start]
            if not (open_ones and any(_covers(text, earlier, mention) for earlier in open_ones)):
                kept.append(mention)
                open_ones.append(mention)
        return list(_with_joined_names(text, kept)) if self.stems else kept

    def _matches(self, text: str) -> Iterator[Mention]:
        read, entries, lengths = Words(text), self.entries, self.lengths
        joined, spans, word_ending_at = read.joined, read.spans, {end: n for n, end in enumerate(read.ends)}
        for n, word in enumerate(read.words):
            at, keys = read.ends[n] - len(word), []
            has_lead = word.isdecimal() and (word[0] == "0" or len(word) >= INTERNATIONAL)
            for start in (at, *(at + lead for lead in lead_lengths(word))) if has_lead else (at,):
                for length in (*lengths.get(joined[start : start + HEAD], ()), *lengths.get(joined[start], ())):
                    if start + length in word_ending_at and (key := joined[start : start + length]) in entries:
                        keys.append((key, word_ending_at[start + length]))
            if self.has_dates:
                keys += dates_at(read.words, n)
            for key, last in keys:
                start, end = spans[n][0], spans[last][1]
                if end - start < TELLING and _inside_a_code(text, start, end):
                    continue
                for (field, partial, dated), owners in entries.get(key, {}).items():
                    if field or not (partial and text[start:end].islower()):
                        alike = not field and not partial and len(owners) > 1
                        named = self._named_by(text[start:end], owners) if alike else owners
                        yield Mention(start, end, field, named, partial, dated)
            for stem, longest, id in self.stems.get(word[:PART], ()):
                if word.startswith(stem) and len(word) <= longest and not text[spans[n][0]].islower():
                    yield Mention(*spans[n], "", {id: 0}, partial=True)

    def _named_by(self, text: str, owners: Owners) -> Owners:
        """Of people whose names differ only in their accents, those whose name the text spells."""
        spelled = sorted(words_of(normalised(text)))
        exact = (id for id in owners if any(sorted(words_of(normalised(n))) == spelled for n in self.people[id].names))
        return dict.fromkeys(exact, 0) or owners


def _inside_a_code(text: str, start: int, end: int) -> bool:
    """As `14` is in `a14f`. A unit after a number, as in `70kg`, does not make it one."""
    return bool(re.match(r"[0-9A-Za-z]", text[start - 1 : start]) or re.match(r"[A-Za-z]*[0-9]", text[end : end + 4]))


def _covers(text: str, earlier: Mention, mention: Mention) -> bool:
    shared = not earlier.owners.keys().isdisjoint(mention.owners.keys())
    if earlier.partial and not mention.partial:
        return False
    if earlier.end < mention.end:
        # The end of one name and the start of the next can look like a name with its surname first.
        return not (earlier.field or mention.field) and (shared or "\n" in text[mention.start : mention.end])
    if (earlier.start, earlier.end) == (mention.start, mention.end):
        return earlier.field == mention.field and mention.owners.keys() <= earlier.owners.keys()
    return shared or not (earlier.field or earlier.partial)


def _with_joined_names(text: str, mentions: Sequence[Mention]) -> Iterator[Mention]:
    """Two parts of one name are that name, though they are inflected or have a middle name between them."""
    waiting = None
    for mention in mentions:
        if waiting and waiting.partial and mention.partial and not (waiting.field or mention.field):
            both = waiting.owners.keys() & mention.owners.keys()
            if both and re.fullmatch(r",? ([^\W\da-z]\w*\.? )?", text[waiting.end : mention.start]):
                waiting = Mention(waiting.start, mention.end, "", dict.fromkeys(both, 0))
                continue
        if waiting:
            yield waiting
        waiting = mention
    if waiting:
        yield waiting


class _Neighbours:
    """Some of a document's mentions, by how near they stand to another."""

    def __init__(self, document: Document, mentions: list[Mention]) -> None:
        self.document, self.mentions, self.starts = document, mentions, [mention.start for mention in mentions]

    def of(self, mention: Mention, reach: int = REACH) -> list[Mention]:
        """Those before it on its line, those after it there, and then the others. In a file of lines the only other
        is the last before a line that has none."""
        text, (start, end, *_) = self.document.text, mention
        low, high = max(0, start - reach), end + reach
        line_start, line_end = max(low, text.rfind("\n", low, start) + 1), text.find("\n", end, high)
        edges = (low, line_start, start, high if line_end < 0 else line_end, high)
        a, b, c, d, e = map(bisect_left, repeat(self.starts), edges)
        on_line = self.mentions[b:c][::-1] + self.mentions[c:d]
        if self.document.lines:
            return on_line or self.mentions[max(a, b - 1) : b]
        return on_line + self.mentions[a:b][::-1] + self.mentions[d:e]


def attribute(document: Document, mentions: Sequence[Mention]) -> list[Attribution]:
    """A value is the nearest named owner's. Failing that it is whoever's number or address, or part of whose name,
    stands near it, and failing that its only owner's if it is long enough. A part needs its owner near it."""
    text = document.text

    def is_telling(mention: Mention) -> bool:
        return len(mention.owners) == 1 and mention.end - mention.start >= TELLING and not mention.dated

    def is_code(mention: Mention) -> bool:
        return is_telling(mention) and bool(re.search(r"[\d@]", text[mention.start : mention.end]))

    values = [mention for mention in mentions if mention.field and not mention.partial]
    names, parts = ([m for m in mentions if not m.field and m.partial == partial] for partial in (False, True))
    by_name, by_code, by_part, by_value = (
        _Neighbours(document, group) for group in (names, list(filter(is_code, values)), parts, values)
    )

    def first_owner(mention: Mention, others: Sequence[Mention]) -> tuple[Collection[str], int] | None:
        for other in others:
            if both := other.owners.keys() & mention.owners.keys():
                return both, min(other.start, mention.start)
        return None

    def of_whole(mention: Mention) -> tuple[Collection[str], int]:
        alone = mention.owners.keys(), mention.start
        if not mention.field:
            telling = [value for value in by_value.of(mention) if is_telling(value)] if len(mention.owners) > 1 else []
            return first_owner(mention, telling) or alone
        if found := first_owner(mention, named := by_name.of(mention)):
            return found
        if found := first_owner(mention, [*by_code.of(mention), *by_part.of(mention)]):
            return found[0], mention.start
        elsewhere = any("\n" not in text[min(m.end, mention.end) : max(m.start, mention.start)] for m in named[:1])
        return alone if is_code(mention) or (is_telling(mention) and not elsewhere) else ((), mention.start)

    wholes = [Attribution(mention, *of_whole(mention)) for mention in mentions if not mention.partial]
    if len(wholes) == len(mentions):
        return wholes
    owned = _Neighbours(document, [a.mention._replace(owners=dict.fromkeys(a.people, 0)) for a in wholes if a.people])
    reach = REACH if document.lines else len(text)
    partials = [
        Attribution(mention, *first_owner(mention, owned.of(mention, reach)) or ((), mention.start))
        for mention in mentions
        if mention.partial
    ]
    return sorted([*wholes, *partials], key=lambda attribution: attribution.mention.start)
