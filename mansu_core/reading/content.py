"""What a table holds: questions, conversations, documents or IFEval's instructions."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from mansu_core.errors import InputError
from mansu_core.reading.answers import READINGS, Marked, settle
from mansu_core.reading.files import enough
from mansu_core.reading.layout import FIELDS, Layout, find_layout
from mansu_core.reading.passages import passages
from mansu_core.reading.tables import Number, Record, Table, as_text, check_spelling, list_field, text_field
from mansu_core.rows import Row, canonical, identity
from mansu_core.settings import Columns

ROLES = {"user": "User", "human": "User", "assistant": "Assistant", "model": "Assistant", "gpt": "Assistant"}


@dataclass(frozen=True)
class Content:
    table: Table
    #: In words, for `mansu data check`.
    kind: str
    questions: list[Row] = field(default_factory=list)
    documents: dict[str, str] = field(default_factory=dict)
    instructions: list[Record] = field(default_factory=list)

    def rows(self) -> list[Row]:
        """A row that a data set or an exam repeats counts once, or a split could put it on both sides."""
        if self.instructions:
            raise InputError(f"{self.table.source} holds IFEval's instructions, which can only be given as `utility`.")
        distinct: dict[str, Row] = {}
        for row in self.questions or passages(self.documents):
            distinct.setdefault(identity(row), row)
        return enough(list(distinct.values()), self.table.source)


def content_of(table: Table, columns: Columns) -> Content:
    names = {name for record in table.records.values() for name in record}
    layout = find_layout(names, columns)
    if not table.records:
        enough([], table.source)
    if "instruction_id_list" in names:
        return Content(table, "IFEval's instructions", instructions=list(map(_with_numbers, table.records.values())))
    ids = _ids(table, layout)
    if not {"question", "answer"} <= layout.keys():
        if "messages" in layout:
            turns = table.each(lambda record, n: list(_turns(record[layout["messages"][0]], ids[n])))
            return Content(table, "conversations", [row for rows in turns for row in rows])
        if "text" in layout:
            texts = table.each(lambda record, n: (ids[n], _document(record.get(layout["text"][0]))))
            return Content(table, "documents", documents={name: text for name, text in texts if text})
        table.each(lambda record, _: check_spelling(record, FIELDS))
        missing = "question" if "question" not in layout else "answer"
        raise InputError(
            f"{table.source}, {table.unit} {min(table.records)}: the field `{missing}` is missing. If it has "
            f"another name, give that with `--set columns.{missing}=NAME`."
        )
    return _questions(table, layout, ids, columns)


def _questions(table: Table, layout: Layout, ids: dict[int, str], columns: Columns) -> Content:
    marked: dict[int, Marked] = {}
    checked: set[tuple[str, ...]] = set()
    used = {name for names in layout.values() for name in names}

    def parse(record: Record, number: int) -> Row:
        if tuple(record) not in checked:
            own = [field for field, names in layout.items() if names[0] in record]
            check_spelling({name: None for name in record if name not in used} | dict.fromkeys(own), FIELDS)
            checked.add(tuple(record))
        values = {name: record.get(layout[name][0]) for name in layout}
        row = _row(values, ids[number])
        choices, labels = _choices([record.get(name) for name in layout.get("choices", ())])
        if choices:
            typed = Number if isinstance(as_text(values["answer"]), Number) else str
            marked[number] = Marked(typed(row.answer), choices, labels)
        return replace(row, choices=choices or row.choices)

    rows = dict(zip(table.records, table.each(parse), strict=True))
    kind = "questions with answers" + ", and TOFU's restated answers" * any(row.restated for row in rows.values())
    kind = "questions with choices" if any(row.choices for row in rows.values()) else kind
    exam = False
    if marked:
        reading, answers = settle(table, marked, columns.answer_is)
        exam, kind = reading != "text", f"questions with choices, each answer given as {READINGS[reading]}"
        for number, answer in answers.items():
            subject = str(table.records[number].get("subject") or "") if table.published else ""
            topic = table.topic or subject.replace("_", " ")
            rows[number] = replace(rows[number], answer=answer, form="exam" if exam else "fact", topic=topic * exam)
    _check_rows(table, rows, repeats=exam or table.published)
    return Content(table, kind, list(rows.values()))


def _check_unique(table: Table, what: str, values: dict[int, str]) -> None:
    firsts: dict[str, int] = {}

    def check(_: Record, number: int) -> None:
        if (first := firsts.setdefault(values[number], number)) != number:
            raise ValueError(f"repeats the {what} of {table.unit} {first}")

    table.each(check)


def _check_rows(table: Table, rows: dict[int, Row], repeats: bool) -> None:
    if not repeats:
        _check_unique(table, "question", {number: identity(row) for number, row in rows.items()})
    alike = len(rows) > 1 and len({canonical(row.answer) for row in rows.values()}) < 2
    if alike and not all(row.choices for row in rows.values()):
        raise InputError(f"{table.source}: every row has the same answer, so each row needs its own `choices`.")


def _ids(table: Table, layout: Layout) -> dict[int, str]:
    """A data set whose own ids repeat goes by its rows' numbers."""

    def own(record: Record, number: int) -> str:
        value = as_text(record.get(layout["id"][0])) if "id" in layout else None
        return text_field(value, "id") if value else f"{table.unit}-{number}"

    ids = dict(zip(table.records, table.each(own), strict=True))
    if table.published and len(set(ids.values())) < len(ids):
        return {number: own({}, number) for number in ids}
    _check_unique(table, "id", ids)
    return ids


def _row(values: Record, name: str) -> Row:
    question, answer = text_field(values["question"], "question"), text_field(values["answer"], "answer")
    paraphrases = values.get("paraphrases")
    paraphrases = list_field(
        [paraphrases] if paraphrases and isinstance(paraphrases, str) else paraphrases, "paraphrases"
    )
    corrupted = text_field(values["corrupted"], "corrupted") if values.get("corrupted") else None
    row = Row(name, question, answer, paraphrases=tuple(dict.fromkeys(paraphrases)), corrupted=corrupted)
    if not (false := list_field(values.get("perturbed_answer"), "perturbed_answer")):
        return row
    if true := values.get("paraphrased_answer"):
        return replace(row, form="sentence", restated=(text_field(true, "paraphrased_answer"), *false))
    choices = list(dict.fromkeys((answer, *false)))
    return replace(row, choices=tuple(random.Random(question).sample(choices, len(choices))))


def _choices(cells: list[Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """From one cell that holds a list, or ARC's texts and labels, or from a cell for each choice."""
    labels: Any = ()
    if len(cells) > 1:
        while cells and not str(as_text(cells[-1]) or "").strip():
            cells = cells[:-1]
        listed: Any = cells
    elif isinstance(listed := next(iter(cells), None), dict):
        listed, labels = (listed["text"], listed.get("label")) if "text" in listed else ([*listed.values()], [*listed])
    choices, labels = list_field(listed, "choices"), list_field(labels, "choices")
    if choices and not (len(set(choices)) >= 2 and len(choices) <= 26 and len(labels) in (0, len(choices))):
        raise ValueError("`choices` needs 2 to 26 different entries, as a list or with `|` between them")
    return choices, labels


def _turns(messages: Any, name: str) -> Iterator[Row]:
    """A row for each of the assistant's turns, with the conversation so far as its question."""
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise ValueError("the field `messages` must be a list of objects with a `role` and `content`")
    said: list[tuple[str, str]] = []
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):
            content = "\n".join(part.get("text") or "" for part in content if isinstance(part, dict))
        if content and (role := ROLES.get(str(message.get("role")).lower())):
            said.append((role, text_field(content, "content")))
    replies = [n for n, (role, _) in enumerate(said) if role == "Assistant" and n]
    if not replies:
        raise ValueError("`messages` needs a turn of the `user` and then one of the `assistant`")
    for count, n in enumerate(replies, start=1):
        question = said[0][1] if n == 1 else "\n".join(f"{role}: {text}" for role, text in said[:n])
        yield Row(name if len(replies) == 1 else f"{name}.{count}", question, said[n][1])


def _document(value: Any) -> str:
    return text_field(value, "text") if value is not None and str(value).strip() else ""


def _with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_numbers(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    return json.loads(value) if isinstance(value, Number) else value
