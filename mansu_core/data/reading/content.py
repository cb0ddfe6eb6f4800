"""What a table holds: questions, conversations, documents or IFEval's instructions."""

import json
import random
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from mansu_core.data.prompts import before_answer
from mansu_core.data.reading.answers import READINGS, Marked, settle
from mansu_core.data.reading.conversations import PREAMBLE, turns
from mansu_core.data.reading.files import enough
from mansu_core.data.reading.layout import (
    FIELDS,
    NAMES,
    Columns,
    Layout,
    find_layout,
    holds_rows,
    mapped_names,
    option_columns,
)
from mansu_core.data.reading.limits import MAX_DATA_SET_BYTES, check_size
from mansu_core.data.reading.nested import as_json
from mansu_core.data.reading.passages import passages
from mansu_core.data.reading.tables import (
    PLAIN_TEXT,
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
from mansu_core.data.rows import NO_SPACE, Row, canonical, identity
from mansu_core.errors import InputError

#: Columns that only number the rows. pandas writes its index under no name, or under the last.
NUMBERING = {"id", "", "__index_level_0__"}


@dataclass(frozen=True)
class Content:
    table: Table
    #: In words, for `mansu data check`.
    kind: str
    #: All of the table's columns, and those that no row is made from.
    columns: frozenset[str]
    unused: list[str]
    questions: list[Row] = field(default_factory=list)
    documents: dict[str, str] = field(default_factory=dict)
    #: The documents that are lines of a plain text file, but for each file's first.
    next_lines: Collection[str] = ()
    instructions: list[Record] = field(default_factory=list)

    def rows(self) -> list[Row]:
        if self.instructions:
            raise InputError(f"{self.table.source} holds IFEval's instructions, which can only be given as `utility`.")
        rows = self.questions or list(passages(self.documents, self.next_lines))
        # A document of one character has no first half.
        if not self.table.published and (short := next((row for row in rows if row.question == NO_SPACE), None)):
            raise InputError(f"{self.table.source}: the document {short.id} is too short to be continued. Remove it.")
        return [row for row in rows if row.question != NO_SPACE]


def content_of(table: Table, columns: Columns) -> Content:
    """Each record gives rows or an error. Only an empty one is passed over."""
    names = frozenset(name for record in table.records.values() for name in record)
    if not table.records:
        enough([], table.source, 1)
    if "instruction_id_list" in names:
        instructions = table.each(lambda record, _: json.loads(as_json(record)))
        return Content(table, "IFEval's instructions", names, [], instructions=instructions)
    layout = find_layout(names, columns)
    if not holds_rows(layout):
        table.each(lambda record, _: check_spelling(record, FIELDS))
        missing = "question" if "question" not in layout else "answer"
        mapped = "".join(f", and so is `{name}`" for name in mapped_names(columns, missing))
        raise InputError(
            f"{table.where(min(table.records))}: the field `{missing}` is missing{mapped}. If it has "
            f"another name, give that with `--set columns.{missing}=NAME`."
        )
    if "text" in layout and not columns.text:
        layout["text"] += ["body"] * ("body" in names)
    unified, synonyms = _with_synonyms(table, layout, names)
    asked, chats, texts = _by_kind(unified, layout)
    ids = _ids(replace(table, records=asked.records | chats.records | texts.records), layout)
    fields = {"id", *["messages"] * bool(chats.records), *["text"] * bool(texts.records)}
    fields |= NAMES.keys() - {"messages", "text"} if asked.records else set()
    used = {name for field in fields for name in layout.get(field, ())} | set(PREAMBLE if chats.records else ())
    unused = sorted(names - used - synonyms - NUMBERING)
    if not (asked.records or chats.records):
        documents = texts.each(lambda record, n: (ids[n], _document(record, layout["text"])))
        return Content(table, "documents", names, unused, [], dict(documents), {ids[n] for n in _next_lines(texts)})
    if texts.records:
        raise InputError(
            f"{table.where(min(texts.records))} is a document, and {table.where(min(asked.records or chats.records))} "
            f"is a {'question' if asked.records else 'conversation'}. They are trained and judged differently, so "
            "put each kind in a file and a run of its own."
        )
    kind, rows = _questions(asked, layout, ids, columns) if asked.records else ("", [])
    kind = ", and ".join(filter(None, (kind, "conversations" * bool(chats.records))))
    return Content(table, kind, names, unused, rows + _conversations(chats, layout, ids))


def _with_synonyms(table: Table, layout: Layout, names: Collection[str]) -> tuple[Table, set[str]]:
    """Rows may call one field by different names, such as `choices` and `options`, provided that none uses both."""
    records, synonyms = table.records, set()
    for field_name, (name, *_) in layout.items():
        for other in (other for other in NAMES[field_name] if other in names and other not in layout[field_name]):
            users = {n: record for n, record in records.items() if is_filled(record.get(other))}
            if not any(is_filled(record.get(name)) for record in users.values()):
                records = records | {n: record | {name: record[other]} for n, record in users.items()}
                synonyms.add(other)
    return replace(table, records=records), synonyms


def _by_kind(table: Table, layout: Layout) -> tuple[Table, Table, Table]:
    """The questions, the conversations and the documents."""
    asks, numbering = {"question", "answer"} <= layout.keys(), NUMBERING | set(layout.get("id", ()))

    def has(record: Record, field: str) -> bool:
        return any(is_filled(record.get(name)) for name in layout.get(field, ()))

    # A data set's row may have no text, but still the other fields that each of its rows has.
    documents = (record for record in table.records.values() if table.published and has(record, "text"))
    usual = {name for record in documents for name, value in record.items() if is_filled(value)}

    def kind_of(record: Record, _: int) -> str | None:
        if asks and has(record, "question") and (has(record, "answer") or not has(record, "messages")):
            return "question"
        if kind := next((field for field in ("messages", "text") if has(record, field)), None):
            return kind
        others = [name for name, value in record.items() if is_filled(value) and name not in numbering]
        if not others or (not asks and usual.issuperset(others) and layout["text"][0] in record):
            return None
        if asks:
            return "question"
        wanted = "text" if "text" in layout else "messages"
        raise ValueError(
            f"the field `{wanted}` is missing or empty, so its `{others[-1]}` would be left out. "
            f"If that is its name, give it with `--set columns.{wanted}={others[-1]}`"
        )

    kinds = dict(zip(table.records, table.each(kind_of), strict=True))
    asked, chats, texts = (
        replace(table, records={n: table.records[n] for n in kinds if kinds[n] == kind})
        for kind in ("question", "messages", "text")
    )
    return asked, chats, texts


def _document(record: Record, names: list[str]) -> str:
    return "\n".join(text_field(record[name], name) for name in names if is_filled(record.get(name)))


def _next_lines(table: Table) -> list[int]:
    origins = {number: table.origin(number) for number in table.records}
    lines = [number for number, origin in origins.items() if origin.table.format == PLAIN_TEXT]
    return [number for before, number in pairwise(lines) if origins[before].file == origins[number].file]


def _conversations(table: Table, layout: Layout, ids: dict[int, str]) -> list[Row]:
    rows: list[Row] = []
    size = 0

    def parse(record: Record, number: int) -> None:
        nonlocal size
        # Each row repeats the turns before it, so a long conversation grows with the square of its length.
        for row in turns(record[layout["messages"][0]], record, ids[number]):
            size += len(row.question) + len(row.answer)
            check_size(f"{table.source}, with a row for each reply,", size, MAX_DATA_SET_BYTES)
            rows.append(row)

    table.each(parse)
    return rows


def _questions(table: Table, layout: Layout, ids: dict[int, str], columns: Columns) -> tuple[str, list[Row]]:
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
        row = _row(values, ids[number])
        choices, labels = _choices([record.get(name) for name in checked[tuple(record)]])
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
    return kind, list(rows.values())


def _check_unique(table: Table, what: str, values: dict[int, str]) -> None:
    firsts: dict[str, int] = {}

    def check(_: Record, number: int) -> None:
        if (first := firsts.setdefault(values[number], number)) != number:
            raise ValueError(f"repeats the {what} of {table.name(first).replace('-', ' ')}")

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
        return text_field(value, "id") if value else table.name(number)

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
    phrasings = tuple(dict.fromkeys(before_answer(phrasing, answer) for phrasing in paraphrases))
    opening = before_answer(str(as_text(values["question"])), str(as_text(values["answer"])))
    subject = given.strip() if isinstance(given := as_text(values.get("subject")), str) else ""
    row = Row(name, opening, answer, paraphrases=phrasings, corrupted=corrupted, subject=str(subject))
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
        listed = as_record(listed.items())
        listed, labels = (listed["text"], listed.get("label")) if "text" in listed else ([*listed.values()], [*listed])
    choices, labels = list_field(listed, "choices"), list_field(labels, "choices")
    if choices and not (len(set(choices)) >= 2 and len(choices) <= 26 and len(labels) in (0, len(choices))):
        raise ValueError("`choices` needs 2 to 26 different entries, as a list or with `|` between them")
    return choices, labels
