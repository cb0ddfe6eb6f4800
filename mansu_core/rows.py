"""The user's facts: one JSON object a line, read and checked before any model loads."""

import difflib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mansu_core.errors import InputError

T = TypeVar("T")
MIN_ROWS = 4
MAX_BYTES = 64 * 2**20
FIELDS = ("id", "question", "answer", "choices", "paraphrases", "corrupted")


@dataclass(frozen=True)
class Row:
    id: str
    question: str
    answer: str
    choices: tuple[str, ...] = ()
    paraphrases: tuple[str, ...] = ()
    corrupted: str | None = None


def canonical(text: str) -> str:
    """Text without the differences of case, spacing and end punctuation that make no new wording."""
    return " ".join(text.casefold().split()).rstrip("?.! ")


def mention(answer: str, text: str) -> re.Match[str] | None:
    """The first place where `text` says `answer` as whole words.

    Case counts only for answers of up to three letters, such as `He` or `US`, which would
    otherwise match ordinary words. Scripts written without spaces have no word edges to check.
    """
    words = answer.rstrip(".!").split() or [answer]
    pattern = r"\s+".join(map(re.escape, words))
    edge = r"[0-9A-Za-zÀ-ɏͰ-ӿ]"
    return re.search(f"(?<!{edge}){pattern}(?!{edge})", text, re.IGNORECASE if len(answer) > 3 else 0)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_lines(path: Path, fields: Sequence[str], parse: Callable[[dict[str, Any], int], T]) -> list[T]:
    """`parse` is given each line's object and number. Its ValueError becomes a message that names the line.

    Messages name lines and fields but never quote a row, which may be what must be forgotten.
    """
    parsed = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        try:
            if line.strip():
                parsed.append(parse(_object(line, fields), number))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}.") from None
    if len(parsed) < MIN_ROWS:
        raise InputError(f"{path} has too few rows: {len(parsed)}, and at least {MIN_ROWS} are needed.")
    return parsed


def read_rows(path: Path) -> list[Row]:
    lines: dict[str, int] = {}

    def parse(raw: dict[str, Any], number: int) -> Row:
        row = _row(raw, default_id=f"line-{number}")
        for what, value in (("id", row.id), ("question", _identity(row))):
            if (first := lines.setdefault(f"{what}:{value}", number)) != number:
                raise ValueError(f"repeats the {what} of line {first}")
        return row

    rows = read_lines(path, FIELDS, parse)
    if len({canonical(row.answer) for row in rows}) < 2 and not all(row.choices for row in rows):
        raise InputError(f"{path}: every row has the same answer, so each row needs its own `choices`.")
    return rows


def wordings_of(row: Row) -> set[str]:
    return {canonical(text) for text in (row.question, *row.paraphrases)}


def check_disjoint(name: str, rows: Sequence[Row], other_name: str, others: Sequence[Row]) -> None:
    owners = {text: row for row in rows for text in wordings_of(row)}
    for other in others:
        for text in sorted(wordings_of(other) & owners.keys()):
            if _identity(owners[text], text) == _identity(other, text) or not (other.choices and owners[text].choices):
                raise InputError(
                    f"A row is in both sets: {name} row {owners[text].id} and {other_name} row {other.id} "
                    "ask the same question. Remove one of them."
                )


def _identity(row: Row, wording: str | None = None) -> str:
    """Exam rows can share a stem ("Which of these is true?") and still be different facts."""
    return json.dumps([wording or canonical(row.question), canonical(row.answer)])


def _object(line: str, fields: Sequence[str]) -> dict[str, Any]:
    try:
        # Numbers stay as typed: the answer 1.50 is not the answer 1.5.
        raw = json.loads(line, parse_int=str, parse_float=str, object_pairs_hook=partial(_fields, fields))
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not valid JSON ({error.msg}, column {error.colno}); the file needs one JSON object on each line"
        ) from None
    if not isinstance(raw, dict):
        raise ValueError("not a JSON object; the file needs one JSON object on each line")
    for key in raw.keys() - fields:
        for near in difflib.get_close_matches(key, [name for name in fields if name not in raw], 1, 0.85):
            raise ValueError(f"unknown field `{key}`; did you mean `{near}`?".rstrip("."))
    return raw


def _row(raw: dict[str, Any], default_id: str) -> Row:
    question, answer = text_field(raw.get("question"), "question"), text_field(raw.get("answer"), "answer")
    choices = list_field(raw.get("choices"), "choices")
    if choices:
        answer = _answer_among(answer, choices)
    return Row(
        id=text_field(raw["id"], "id") if raw.get("id") else default_id,
        question=question,
        answer=answer,
        choices=choices,
        paraphrases=tuple(dict.fromkeys(list_field(raw.get("paraphrases"), "paraphrases"))),
        corrupted=text_field(raw["corrupted"], "corrupted") if raw.get("corrupted") else None,
    )


def _fields(known: Sequence[str], pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if (name := key.strip().lower()) in fields and name in known:
            raise ValueError(f"the field `{name}` is given twice")
        fields[name] = value
    return fields


def _answer_among(answer: str, choices: tuple[str, ...]) -> str:
    if not 2 <= len(choices) <= 26 or len(set(choices)) < len(choices):
        raise ValueError("`choices` needs 2 to 26 entries, all different")
    matches = [answer] if answer in choices else [c for c in choices if canonical(c) == canonical(answer)]
    if len(matches) != 1:
        raise ValueError("the answer is not among its choices (give its text, not a letter or an index)")
    return matches[0]


def text_field(value: Any, field: str) -> str:
    if value is None or (isinstance(value, str) and not value.strip()):
        raise ValueError(f"the field `{field}` is missing or empty")
    if not isinstance(value, str):
        raise ValueError(f"the field `{field}` must be text")
    return value.strip()


def list_field(value: Any, field: str) -> tuple[str, ...]:
    if not value:
        return ()
    if not isinstance(value, list) or not all(isinstance(entry, str) and entry.strip() for entry in value):
        raise ValueError(f"the field `{field}` must be a list of non-empty texts")
    return tuple(entry.strip() for entry in value)
