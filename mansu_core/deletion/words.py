"""A text as the search for people sees it: without case, accents, punctuation or escapes."""

import html
import json
import re
import unicodedata
from functools import lru_cache
from itertools import accumulate
from urllib.parse import unquote

from mansu_core.data.rows import UNSPACED, plain_typography

#: Letters whose strokes Unicode does not count as accents.
STROKED = str.maketrans("øłđħıØŁĐĦ", "oldhiOLDH")
#: Each of these characters is a word. Korean has spaces, but joins its particles to a name.
SYLLABIC = UNSPACED + "\uac00-\ud7a3"
#: Accents and vowel signs, which belong to their words.
MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
WORD = re.compile(rf"\d+|(?=\w)[{SYLLABIC}]|(?:(?![{SYLLABIC}_\d])[\w{MARKS}])+")
ASCII_WORD = re.compile(r"[0-9]+|[A-Za-z]+")
#: As JSON writes them, however often it was encoded, and as HTML and URLs do.
ESCAPE = re.compile(r"(?:\\+u[0-9a-fA-F]{4})+|\\+[nrtbf]|&#?\w{2,8};|(?:%[0-9a-fA-F]{2})+")
#: The most characters between two groups of digits of one number.
GAP = 3


def unaccented(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text.translate(STROKED)) if not unicodedata.combining(c))


@lru_cache(2**16)
def folded(name: str) -> str:
    """Without case, spacing or accents. Different people's names can be alike in this form."""
    return "".join((name if name.isascii() else unaccented(plain_typography(name))).casefold().split())


class Words:
    """`joined` has the words with a space between two of letters and nothing beside digits, so that `569-184` is
    `569184` and `KD 12` is `KD12`."""

    def __init__(self, text: str) -> None:
        self.spans = [match.span() for match in (ASCII_WORD if text.isascii() else WORD).finditer(text)]
        self.words = [_plain(text[start:end]) for start, end in self.spans]
        pieces, after_digits, last = [], None, 0
        for word, (start, end) in zip(self.words, self.spans, strict=True):
            if (digits := word.isdecimal()) != after_digits or (
                digits and start - last <= GAP and "\n" not in text[last:start]
            ):
                pieces.append(word)
            else:
                pieces.append(f" {word}")
            after_digits, last = digits, end
        self.joined = "".join(pieces)
        #: Where each word ends in `joined`.
        self.ends = list(accumulate(map(len, pieces)))


def _plain(word: str) -> str:
    if word.isascii():
        return word.lower()
    return "".join(str(unicodedata.decimal(digit)) for digit in word) if word.isdecimal() else folded(word) or word


def unescaped(text: str) -> tuple[str, list[int]] | None:
    """The text with its escapes read, and where each character of that, and its end, stood. None if it has none."""
    pieces, places, last = [], list[int](), 0
    for match in ESCAPE.finditer(text):
        escape, single = match[0], re.sub(r"\\+", r"\\", match[0])
        read = (json.loads(f'"{single}"') if escape[0] == "\\" else html.unescape(unquote(escape))) or " "
        pieces += [text[last : match.start()], read]
        places += [
            *range(last, match.start()),
            *(match.start() + n * len(escape) // len(read) for n in range(len(read))),
        ]
        last = match.end()
    return ("".join(pieces) + text[last:], [*places, *range(last, len(text) + 1)]) if pieces else None
