"""Documents as passages, which are short enough to train on and to recite. No passage spans two documents."""

import re
from collections.abc import Collection, Iterator, Mapping

from mansu_core.data.rows import NO_SPACE, Row

#: In characters, since not every script has spaces.
LONGEST, SHORTEST = 480, 80
#: A shorter line was not broken by wrapping.
WRAPPED = 40
PIECE = re.compile(rf"\S.{{0,{LONGEST - 1}}}(?<=\S)(?!\S)|\S{{1,{LONGEST}}}", re.DOTALL)
SENTENCE_END = re.compile(r"[.!?。！？]['\"”’)]*$")
WORDS = re.compile(r"[^\W_].*[^\W_]", re.DOTALL)


def passages(documents: Mapping[str, str], next_lines: Collection[str] = ()) -> Iterator[Row]:
    """`next_lines` names the documents that follow another in one plain text file, and so may continue it."""
    for name, document in _paragraphs(documents, next_lines).items():
        pieces = _pieces(document)
        for part, text in enumerate(pieces, start=1):
            middle = len(text) // 2
            if (space := text.rfind(" ", 0, middle + 1)) > middle // 2:
                question, answer = text[:space].strip(), text[space:].strip()
            else:
                question, answer = text[:middle] + NO_SPACE, text[middle:]
            yield Row(name if len(pieces) == 1 else f"{name}.{part}", question, answer, form="passage")


def _paragraphs(documents: Mapping[str, str], next_lines: Collection[str]) -> dict[str, str]:
    paragraphs: dict[str, list[str]] = {}
    lines: list[str] = []
    for name, text in documents.items():
        if not (name in next_lines and _continues(lines[-1], text)):
            paragraphs[name] = lines = []
        lines.append(text)
    return {name: "\n".join(lines) for name, lines in paragraphs.items()}


def _continues(line: str, following: str) -> bool:
    """A heading joins its paragraph, a wrapped line the next, and a rule such as `---` both. Records stay apart."""
    if not (WORDS.search(line) and WORDS.search(following)):
        return True
    word = following.split(maxsplit=1)[0].rstrip(",.;:")
    wrapped = len(line) >= WRAPPED and word.isalpha() and word.islower()
    return len(line) < SHORTEST and (wrapped or len(following) >= SHORTEST) and not SENTENCE_END.search(line)


def _pieces(document: str) -> list[str]:
    """A short piece is joined to the next, and the very last to the one before it."""
    spans: list[tuple[int, int]] = []
    for match in PIECE.finditer(document):
        short = bool(spans) and spans[-1][1] - spans[-1][0] < SHORTEST
        spans.append((spans.pop()[0] if short else match.start(), match.end()))
    if len(spans) > 1 and spans[-1][1] - spans[-1][0] < SHORTEST:
        spans[-2:] = [(spans[-2][0], spans[-1][1])]
    return [document[start:end] for start, end in spans]
