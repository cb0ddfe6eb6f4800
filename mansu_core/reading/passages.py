"""Documents as passages, which are short enough to train on and to recite."""

import re
from collections.abc import Iterator, Mapping

from mansu_core.rows import Row

#: In characters, since not every script has spaces.
LONGEST, SHORTEST = 480, 80
PIECE = re.compile(rf"\S.{{0,{LONGEST - 1}}}(?<=\S)(?!\S)|\S{{1,{LONGEST}}}", re.DOTALL)


def passages(documents: Mapping[str, str]) -> Iterator[Row]:
    """A short piece, such as a heading, is joined to the next, and the very last to the one before it."""
    pieces: list[tuple[str, str]] = []
    for name, document in documents.items():
        for part, piece in enumerate(PIECE.findall(document), start=1):
            if pieces and len(pieces[-1][1]) < SHORTEST:
                pieces[-1] = (pieces[-1][0], f"{pieces[-1][1]}\n{piece}")
            else:
                pieces.append((f"{name}.{part}", piece))
    if len(pieces) > 1 and len(pieces[-1][1]) < SHORTEST:
        pieces[-2:] = [(pieces[-2][0], f"{pieces[-2][1]} {pieces[-1][1]}")]
    for name, text in pieces:
        middle = len(text) // 2
        cut = space if (space := text.rfind(" ", 0, middle + 1)) > middle // 2 else middle
        yield Row(name, text[:cut].strip(), text[cut:].strip(), form="passage")
