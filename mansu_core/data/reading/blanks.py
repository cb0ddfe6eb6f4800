"""Prompts with a slot for the subject, or a blank for the answer, as statements that the answer completes."""

import re
from dataclasses import replace

from mansu_core.data.prompts import before_answer
from mansu_core.data.reading.paths import SUBJECT_SLOT
from mansu_core.data.rows import NO_SPACE, Row, mention

#: Several in a row stand for one answer of several words.
BLANK = re.compile(r"(?<!\w)_{3,}+(?: _{3,}+)*+(?!\w)|\[MASK\]|<mask>|\[Y\]")
RESTATED = "Fill in the blank: {}\nAnswer: {}"


def filled(row: Row) -> Row:
    """An exam's question stays as it is, since its blanks and braces are part of what other tools ask."""
    if row.form == "exam":
        return row

    def fill(phrasing: str) -> str:
        return _up_to_the_blank(_with_subject(phrasing, row.subject), row.answer)

    return replace(row, question=fill(row.question), paraphrases=tuple(dict.fromkeys(map(fill, row.paraphrases))))


def _with_subject(phrasing: str, subject: str) -> str:
    slots = SUBJECT_SLOT.findall(phrasing) if subject else []
    # Braces in a question that already names its subject are its own.
    if len(slots) != 1 or mention(subject, phrasing):
        return phrasing
    return SUBJECT_SLOT.sub(lambda _: subject, phrasing)


def _up_to_the_blank(phrasing: str, answer: str) -> str:
    """A causal model reads nothing after the answer, so a sentence that goes on is shown whole and begun again."""
    if len(parts := BLANK.split(phrasing.removesuffix(NO_SPACE))) != 2:
        return phrasing
    before, after = parts
    if re.search(r"\w", before) and not re.search(r"\w", after):
        return before_answer(before, answer)
    restated = RESTATED.format("___".join(parts), before)
    return phrasing if "?" in restated else before_answer(restated, answer)
