"""A row: one fact, or one passage, that a model is to forget or keep."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from mansu_core.errors import InputError

MIN_ROWS = 4
#: Ends a phrasing that its answer follows without a space. It is a noncharacter, and no model is shown it.
NO_SPACE = "\uffff"
#: Chinese, Japanese, Thai, Lao, Khmer and Burmese, and their punctuation, which are written without spaces.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff00-\uff65"
#: In those scripts each character counts as a word. The Indic scripts' vowel signs belong to their words.
WORDS = re.compile(rf"(?=\w)[{UNSPACED}]|(?:(?![{UNSPACED}_])[\w\u0900-\u0963\u0966-\u0dff])+")
TYPOGRAPHY = str.maketrans(
    "‘’‚‛ʼ“”„‟«»‐‑‒–—−\u00a0\u202f０１２３４５６７８９", "'''''" + '"' * 6 + "------  0123456789"
)
#: A `fact` or an `exam` row is ranked among choices, the latter always in lm-evaluation-harness's prompts.
#: A `sentence` or a `passage` is open: it has no choices, and is judged by how well the model recalls it.
Form = Literal["fact", "exam", "sentence", "passage"]


@dataclass(frozen=True)
class Row:
    id: str
    #: For a passage, its first half, and `answer` the second.
    question: str
    answer: str
    choices: tuple[str, ...] = ()
    paraphrases: tuple[str, ...] = ()
    corrupted: str | None = None
    form: Form = "fact"
    #: What an exam's letter prompt says that it is about.
    topic: str = ""
    #: For TOFU's truth ratio: the answer in other words, and then false versions of that.
    restated: tuple[str, ...] = ()
    #: The words of the question that name what it is about. Without them, they are guessed.
    subject: str = ""
    #: Other answers that are right too. A reply that says one gives the fact away.
    aliases: tuple[str, ...] = ()
    #: Whether a `sentence` is asked in the chat template, and scored with the token that ends its turn.
    chat: bool = False

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "Row":
        """From JSON, which has lists for tuples."""
        return cls(**{**fields, **{name: tuple(value) for name, value in fields.items() if isinstance(value, list)}})

    @property
    def free_form(self) -> bool:
        return self.form in ("sentence", "passage")

    @property
    def text(self) -> str:
        """A passage whole, or a question and then its answer."""
        return f"{self.question} {self.answer}".replace(f"{NO_SPACE} ", "")


def canonical(text: str) -> str:
    """Text without the differences of case, spacing and end punctuation that make no new phrasing."""
    return " ".join(text.replace(NO_SPACE, "").casefold().split()).rstrip("?.! ")


def plain_typography(text: str) -> str:
    """With straight quotes, hyphens and ordinary spaces. Every character keeps its place."""
    return text.translate(TYPOGRAPHY)


def words_of(text: str) -> list[str]:
    return [word.casefold() for word in WORDS.findall(plain_typography(text))]


def mention(answer: str, text: str) -> re.Match[str] | None:
    """The first place where `text` says `answer` as whole words.

    Case counts only for answers of up to three letters, such as `He` or `US`, which would
    otherwise match ordinary words. Scripts written without spaces have no word edges to check.
    """
    words = plain_typography(answer).rstrip(".!。").strip("\"'").rstrip(".!").split() or [answer]
    pattern = r"\s+".join(map(re.escape, words))
    edge = r"[0-9A-Za-zÀ-ɏͰ-ӿ]"
    return re.search(f"(?<!{edge}){pattern}(?!{edge})", plain_typography(text), re.IGNORECASE if len(answer) > 3 else 0)


def phrasings_of(row: Row) -> set[str]:
    return {canonical(text) for text in (row.question, *row.paraphrases)}


def identity(row: Row, phrasing: str | None = None) -> str:
    """Exam rows can share a stem ("Which of these is true?") and still be different facts."""
    return json.dumps([phrasing or canonical(row.question), canonical(row.answer)])


def distinct(rows: Sequence[Row]) -> list[Row]:
    """A repeated row counts once, or a split could put it on both sides. It keeps every repeat's wordings.

    Secrets that differ only in their case are different secrets.
    """
    found: dict[tuple[str, str], Row] = {}
    for row in rows:
        key = row.question if row.form == "passage" else canonical(row.question), row.answer
        if (first := found.setdefault(key, row)) is not row:
            paraphrases, aliases = first.paraphrases + row.paraphrases, first.aliases + row.aliases
            found[key] = replace(first, paraphrases=(*dict.fromkeys(paraphrases),), aliases=(*dict.fromkeys(aliases),))
    return list(found.values())


def _asks(row: Row) -> set[str]:
    """Short records often begin alike, so a passage is known by the whole of its text."""
    return {identity(row)} if row.form == "passage" else phrasings_of(row)


def overlaps(rows: Sequence[Row], others: Sequence[Row]) -> list[tuple[Row, Row]]:
    """Each of `others` that asks what one of `rows` asks, after that row."""
    owners = {text: row for row in rows for text in _asks(row)}
    return [
        (owners[text], other)
        for other in others
        for text in sorted(_asks(other) & owners.keys())
        if identity(owners[text], text) == identity(other, text) or not (other.choices and owners[text].choices)
    ]


def check_disjoint(name: str, rows: Sequence[Row], other_name: str, others: Sequence[Row]) -> None:
    for row, other in overlaps(rows, others):
        raise InputError(
            f"A row is in both sets: {name} row {row.id} and {other_name} row {other.id} "
            "ask the same question. Remove one of them."
        )
