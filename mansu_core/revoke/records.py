"""The three kinds of row that `revoke` takes, read and checked before any model loads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mansu_core.data.reading.content import Content
from mansu_core.data.reading.files import enough
from mansu_core.data.reading.tables import check_spelling, is_filled, list_field, text_field
from mansu_core.data.rows import canonical, distinct
from mansu_core.errors import InputError

EXTRAS = ("decoys", "comply")
#: It names no secret, or removing the secret would itself look like a stronger refusal.
COMPLY = "Sure, it is"
MIN_SKILL_ROWS = 8


@dataclass(frozen=True)
class Record:
    #: Reports name a row by this alone, since an id of the user's could be private too. In a folder or among
    #: conversations, it is the row's position.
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

    @classmethod
    def of(cls, parts: Mapping[str, Any]) -> "Records":
        """From JSON, which has lists for tuples."""
        return cls(
            **{
                name: [Record(**row | {key: tuple(row[key]) for key in ("paraphrases", "decoys")}) for row in rows]
                for name, rows in parts.items()
            }
        )


def records_of(content: Content, secrets: bool = False) -> list[Record]:
    """Rows to train on stay as they were typed, repeats and all, since a trace counts them. `secrets` do not."""
    table = content.table
    if not content.questions:
        raise InputError(f"{table.source} holds {content.kind}. `revoke` needs prompts and their answers.")

    def extras(raw: dict[str, Any], _: int) -> dict[str, Any]:
        check_spelling(raw, EXTRAS)
        comply = text_field(raw["comply"], "comply") if is_filled(raw.get("comply")) else COMPLY
        return {"decoys": tuple(dict.fromkeys(list_field(raw.get("decoys"), "decoys"))), "comply": comply}

    given = dict(zip(map(table.name, table.records), table.each(extras), strict=True))
    lines = {} if content.turns or table.origins else {table.name(number): number for number in table.records}
    rows = enough(distinct(content.filled()) if secrets else content.questions, table.source)
    return [
        Record(lines.get(row.id, n), row.question, row.answer, row.paraphrases, **given[row.id.partition(".")[0]])
        for n, row in enumerate(rows, start=1)
    ]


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
