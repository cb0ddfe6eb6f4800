"""A table's questions as rows, with their answers, choices and paraphrases."""

import random
from dataclasses import replace
from typing import Any

from mansu_core.data.prompts import as_question, before_answer
from mansu_core.data.reading.answers import READINGS, Marked, settle
from mansu_core.data.reading.layout import FIELDS, Columns, Layout, option_columns
from mansu_core.data.reading.tables import (
    Number,
    Record,
    Table,
    as_record,
    as_text,
    check_spelling,
    is_filled,
    list_field,
    text_field,
)
from mansu_core.data.rows import Row, canonical

#: What an `instruction` is about, as Alpaca and Dolly call it.
INPUTS = ("input", "context")
MOST_CHOICES = 26


def questions(table: Table, layout: Layout, ids: dict[int, str], columns: Columns) -> tuple[str, list[Row]]:
    """Their kind, in words, and a row for each record."""
    marked: dict[int, Marked] = {}
    # For each set of fields that a record has had, those that hold its choices.
    checked: dict[tuple[str, ...], list[str]] = {}
    used = {name for names in layout.values() for name in names}

    def parse(record: Record, number: int) -> Row:
        if tuple(record) not in checked:
            own = [field for field, names in layout.items() if names[0] in record]
            check_spelling({name: None for name in record if name not in used} | dict.fromkeys(own), FIELDS)
            # One of a folder's files may have a column for each choice, where another has a list.
            usual = layout.get("choices", [])
            checked[tuple(record)] = usual if record.keys() & usual else option_columns(record)
        values = {name: record.get(layout[name][0]) for name in layout}
        if layout["question"] == ["instruction"]:
            values["question"] = _instruction(record)
        row = _row(values, ids[number])
        choices, labels = _choices([record.get(name) for name in checked[tuple(record)]])
        if choices:
            typed = Number if isinstance(as_text(values["answer"]), Number) else str
            marked[number] = Marked(typed(row.answer), choices, labels)
        return replace(row, choices=choices or row.choices)

    rows = dict(zip(table.records, table.each(parse), strict=True))
    kind = "questions with answers" + ", and TOFU's restated answers" * any(row.restated for row in rows.values())
    kind = "questions with choices" if any(row.choices for row in rows.values()) else kind
    if marked:
        reading, answers = settle(table, marked, columns.answer_is)
        exam, kind = reading != "text", f"questions with choices, each answer given as {READINGS[reading]}"
        for number, answer in answers.items():
            subject = str(table.records[number].get("subject") or "") if table.published else ""
            topic = table.topic or subject.replace("_", " ")
            rows[number] = replace(rows[number], answer=answer, form="exam" if exam else "fact", topic=topic * exam)
    return kind, list(rows.values())


def _instruction(record: Record) -> str:
    given = ["instruction", *(name for name in INPUTS if is_filled(record.get(name)))]
    return as_question("\n\n".join(text_field(record.get(name), name) for name in given))


def _texts(value: Any, field: str) -> tuple[str, ...]:
    """One text, or a list of them."""
    return list_field([value] if is_filled(value) and isinstance(as_text(value), str) else value, field)


def _accepted(value: Any) -> list[Any]:
    """The answer as it was typed, and then any others. SQuAD and TriviaQA keep theirs in an object."""
    if isinstance(value, dict) and (inner := as_record(value.items())).keys() & {"text", "value"}:
        value = [*_texts(inner.get("value") or inner.get("text"), "answer"), *_texts(inner.get("aliases"), "answer")]
    return list(list_field(value, "answer")) or [None] if isinstance(value, list) else [value]


def _row(values: Record, name: str) -> Row:
    typed, *others = _accepted(values["answer"])
    question, answer = text_field(values["question"], "question"), text_field(typed, "answer")
    corrupted = text_field(values["corrupted"], "corrupted") if values.get("corrupted") else None
    phrasings = tuple(
        dict.fromkeys(before_answer(each, answer) for each in _texts(values.get("paraphrases"), "paraphrases"))
    )
    opening = before_answer(str(as_text(values["question"])), str(as_text(typed)))
    subject = str(given.strip()) if isinstance(given := as_text(values.get("subject")), str) else ""
    aliases = tuple(dict.fromkeys(each for each in others if canonical(each) != canonical(answer)))
    row = Row(name, opening, answer, paraphrases=phrasings, corrupted=corrupted, subject=subject, aliases=aliases)
    if not (false := _texts(values.get("wrong_answers"), "wrong_answers")):
        return row
    if true := values.get("paraphrased_answer"):
        return replace(row, form="sentence", restated=(text_field(true, "paraphrased_answer"), *false))
    right = set(map(canonical, (answer, *aliases)))
    choices = [answer, *dict.fromkeys(each for each in false if canonical(each) not in right)][:MOST_CHOICES]
    return replace(row, choices=tuple(random.Random(question).sample(choices, len(choices))) if choices[1:] else ())


def _choices(cells: list[Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """From one cell that holds a list, or ARC's texts and labels, or from a cell for each choice."""
    labels: Any = ()
    if len(cells) > 1:
        while cells and not str(as_text(cells[-1]) or "").strip():
            cells = cells[:-1]
        listed: Any = cells
    elif isinstance(listed := next(iter(cells), None), dict):
        listed = as_record(listed.items())
        listed, labels = (listed["text"], listed.get("label")) if "text" in listed else ([*listed.values()], [*listed])
    choices, labels = list_field(listed, "choices"), list_field(labels, "choices")
    if choices and not (len(set(choices)) >= 2 and len(choices) <= MOST_CHOICES and len(labels) in (0, len(choices))):
        raise ValueError("`choices` needs 2 to 26 different entries, as a list or with `|` between them")
    return choices, labels
