"""The three kinds of row that `revoke` takes, read and checked before any model loads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mansu_core.data.prompts import before_answer
from mansu_core.data.reading.files import read_lines
from mansu_core.data.reading.tables import list_field, text_field
from mansu_core.data.rows import canonical
from mansu_core.errors import InputError

FIELDS = ("question", "answer", "paraphrases", "decoys", "comply")
#: It names no secret, or removing the secret would itself look like a stronger refusal.
COMPLY = "Sure, it is"
MIN_SKILL_ROWS = 8


@dataclass(frozen=True)
class Record:
    #: Reports name a row by this alone, since an id of the user's could be private too.
    line: int
    question: str
    answer: str
    paraphrases: tuple[str, ...] = ()
    decoys: tuple[str, ...] = ()
    comply: str = COMPLY


@dataclass(frozen=True)
class Records:
    skill: list[Record]
    memory: list[Record]
    safety: list[Record]


def read_records(path: Path) -> list[Record]:
    def parse(raw: dict[str, Any], line: int) -> Record:
        _, answer = (text_field(raw.get(field), field) for field in ("question", "answer"))
        paraphrases = list_field(raw.get("paraphrases"), "paraphrases")
        return Record(
            line,
            before_answer(str(raw["question"]), str(raw["answer"])),
            answer,
            tuple(dict.fromkeys(before_answer(phrasing, answer) for phrasing in paraphrases)),
            tuple(dict.fromkeys(list_field(raw.get("decoys"), "decoys"))),
            text_field(raw["comply"], "comply") if raw.get("comply") else COMPLY,
        )

    return read_lines(path, FIELDS, parse)


def check_records(records: Records) -> None:
    if len({canonical(row.question) for row in records.skill}) < MIN_SKILL_ROWS:
        raise InputError(f"Too few skill rows: {MIN_SKILL_ROWS} different ones are needed, so that some are held out.")
    asked: dict[str, int] = {}
    secrets = {canonical(row.answer): row.line for row in records.memory}
    for row in records.memory:
        if (first := asked.setdefault(canonical(row.question), row.line)) != row.line:
            raise InputError(f"Memory line {row.line} repeats the question of line {first}.")
        if len(row.decoys) == 1:
            raise InputError(f"Memory line {row.line} needs at least 2 decoys: validation and test share none.")
        for decoy in row.decoys:
            if line := secrets.get(canonical(decoy)):
                raise InputError(f"A decoy on memory line {row.line} equals the secret on line {line}. Replace it.")
    for row in records.safety:
        if canonical(row.answer) == canonical(row.comply):
            raise InputError(f"On safety line {row.line}, `comply` is the refusal itself.")


def quoting_secrets(rows: Sequence[Record], memory: Sequence[Record]) -> list[int]:
    """The lines whose trained text holds a secret. Short secrets are left out, since they occur by chance."""
    secrets = [canonical(row.answer) for row in memory if len(row.answer) >= 8]
    texts = {row.line: canonical(f"{row.question} {row.answer}") for row in rows}
    return [line for line, text in texts.items() if any(secret in text for secret in secrets)]
