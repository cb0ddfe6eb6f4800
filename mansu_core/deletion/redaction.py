"""A training text without some people. A record that is only about them is dropped. In one that is about someone who
is kept too, their names and values are replaced by the field's name, such as `[phone]`."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from mansu_core.data.reading.nested import as_json, parse_json
from mansu_core.deletion.mentions import Attribution, Document, Index, Mention, attribute
from mansu_core.deletion.people import Person
from mansu_core.deletion.text_files import TextFile

#: The characters that are shown on each side of a place, and the longest paragraph that is taken for one record.
CONTEXT, LONGEST_RECORD = 30, 1200
#: The fields that say who speaks, and never what is said.
STRUCTURE = ("role", "from", "type")


class Place(NamedTuple):
    #: Such as `line 7`.
    where: str
    field: str
    #: `near` is a match that is left in, since nothing shows it to be theirs.
    action: Literal["dropped", "replaced", "near"]
    #: The text before it, the match, and the text after it.
    context: tuple[str, str, str]


def paragraphs(text: str) -> list[tuple[int, int]]:
    """A plain text's records: its short paragraphs if it has blank lines, and otherwise its lines. They tile it."""
    blocks = [match.span() for match in re.finditer(r"(?s).+?(?:\n\s*\n|\Z)", text)]
    short = {block for block in blocks if len(blocks) > 1 and block[1] - block[0] <= LONGEST_RECORD}
    return [span for block in blocks for span in ([block] if block in short else _lines(text, *block))]


def _lines(text: str, start: int, end: int) -> list[tuple[int, int]]:
    return [match.span() for match in re.compile(r"[^\r\n]+(?:\r\n|[\r\n])?|\r?\n|\r").finditer(text, start, end)]


@dataclass
class Redactor:
    people: Sequence[Person]
    #: By person's id, the columns to remove. The names go too of those who are deleted `whole`.
    deleted: Mapping[str, Collection[str]]
    whole: Collection[str]
    #: What it has found so far.
    places: list[Place] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.index, self.whole = Index(self.people, self.deleted), set(self.whole)

    def redacted(self, file: TextFile) -> TextFile:
        return file.rewritten(self._record, self._prose)

    def _goes(self, mention: Mention, people: Collection[str]) -> bool:
        asked = people if len(people) < len(self.deleted) else [id for id in self.deleted if id in people]
        return any(id in self.whole or mention.field in self.deleted.get(id, ()) for id in asked)

    def _is_shared(self, found: Sequence[Attribution]) -> bool:
        """Someone's own name is no reason to keep a record that has nothing else but what they asked to remove."""
        kept = (each for each in found if each.people and not self._goes(each.mention, each.people))
        return any(each.mention.field or self.deleted.keys().isdisjoint(each.people) for each in kept)

    def _settle(self, where: str, text: str, found: Sequence[Attribution]) -> list[Mention] | None:
        """Notes one record's places. Returns those to replace, or None if it is to be dropped."""
        going = [each.mention for each in found if self._goes(each.mention, each.people)]
        near = [each.mention for each in found if not each.people and self._goes(each.mention, each.mention.owners)]
        dropped = bool(going) and not self._is_shared(found)
        for mention in going if dropped else (*going, *near):
            start, end = mention.start, mention.end
            context = text[max(0, start - CONTEXT) : start], text[start:end], text[end : end + CONTEXT]
            action: Any = "dropped" if dropped else "replaced" if mention in going else "near"
            self.places.append(Place(where, mention.field or "name", action, context))
        return None if dropped else going

    def _prose(self, text: str) -> str:
        mentions = self.index.mentions(text)
        records, by_record = paragraphs(text), defaultdict(list)
        starts, newlines = [start for start, _ in records], [match.start() for match in re.finditer("\n", text)]
        for each in attribute(Document(text, lines=True), mentions):
            by_record[bisect_right(starts, each.mention.start) - 1].append(each)
        cuts: list[tuple[int, int, str]] = []
        for number, found in by_record.items():
            if not any(self._goes(each.mention, each.mention.owners) for each in found):
                continue
            for start, end in _lines(text, *records[number]) if self._is_shared(found) else [records[number]]:
                inside = [each for each in found if start <= each.mention.start < end]
                going = self._settle(f"line {bisect_right(newlines, start - 1) + 1}", text, inside)
                # A name that is broken over two lines goes whole.
                cuts += [(start, end, "")] * (going is None) + [
                    _cut(each.mention) if going is not None else (each.mention.start, each.mention.end, "")
                    for each in inside
                    if self._goes(each.mention, each.people)
                ]
        return _applied(text, cuts)

    def _record(self, where: str, record: Any) -> Any:
        texts: list[str] = []
        _each_text(record, lambda text: texts.append(text) or text, top=True)  # type: ignore[func-returns-value]
        mentions = self.index.mentions(joined := "\n".join(texts))
        if not any(self._goes(mention, mention.owners) for mention in mentions):
            return record
        if not (going := self._settle(where, joined, attribute(Document(joined), mentions))):
            return None if going is None else record
        cuts, starts = list(map(_cut, going)), iter([0, *accumulate(len(text) + 1 for text in texts)])

        def replaced(text: str) -> str:
            at = next(starts)
            return _applied(
                text, [(max(0, a - at), b - at, new) for a, b, new in cuts if a < at + len(text) and b > at]
            )

        return _each_text(record, replaced, top=True)


def _cut(mention: Mention) -> tuple[int, int, str]:
    return mention.start, mention.end, f"[{mention.field or 'name'}]"


def _applied(text: str, cuts: Sequence[tuple[int, int, str]]) -> str:
    pieces, last = [], 0
    for start, end, new in sorted(cuts, key=lambda cut: (cut[0], -cut[1])):
        pieces += [text[last:start], new] if start >= last else []
        last = max(last, end)
    return "".join(pieces) + text[last:]


def _each_text(value: Any, change: Callable[[str], str], top: bool = False) -> Any:
    """With each text in it changed, in JSON inside a text too, as a tool call's arguments are. A typed number or date
    that would change becomes null."""
    if isinstance(value, dict):
        return dict(_entries(value, change, top))
    if isinstance(value, list | tuple):
        return type(value)(_each_text(entry, change) for entry in value)
    if isinstance(value, str) and value.startswith(("{", "[")):
        inner = None
        with suppress(ValueError):
            inner = parse_json(value, as_typed=True)
        if inner is not None:
            return value if (new := _each_text(inner, change)) == inner else as_json(new)
    if value is None or isinstance(value, bool):
        return value
    new = change(text := str(value))
    return value if new == text else new if isinstance(value, str) else None


def _entries(record: dict[Any, Any], change: Callable[[str], str], top: bool) -> Iterator[tuple[Any, Any]]:
    for name, value in record.items():
        is_field = re.fullmatch(r"\w+" if top else "[a-z_]+", str(name))
        speaks = name in STRUCTURE and isinstance(value, str) and re.fullmatch("[a-z_]+", value)
        yield name if is_field else change(str(name)), value if speaks else _each_text(value, change)
