"""What a table holds: questions, conversations, documents or IFEval's instructions."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import pairwise

from mansu_core.data.reading.blanks import filled
from mansu_core.data.reading.conversations import PREAMBLE, turns
from mansu_core.data.reading.files import enough
from mansu_core.data.reading.layout import FIELDS, NAMES, Columns, Layout, find_layout, holds_rows, mappings
from mansu_core.data.reading.limits import MAX_DATA_SET_BYTES, check_size
from mansu_core.data.reading.mapping import suggestion, unread, with_mapped
from mansu_core.data.reading.nested import as_json
from mansu_core.data.reading.passages import passages
from mansu_core.data.reading.paths import SUBJECT_SLOT, leaves
from mansu_core.data.reading.questions import INPUTS, questions
from mansu_core.data.reading.tables import PLAIN_TEXT, Record, Table, as_text, check_spelling, is_filled, text_field
from mansu_core.data.rows import NO_SPACE, Row, canonical, distinct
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
    #: How many of the questions, at their end, are a conversation's.
    turns: int = 0

    def filled(self) -> list[Row]:
        """The questions, with their subjects in their slots, and ending where their blanks are."""
        asked = list(map(filled, self.questions[: len(self.questions) - self.turns]))
        if asked and all(SUBJECT_SLOT.search(row.question) and not row.subject for row in asked):
            raise InputError(
                f"{self.table.source}: every question has a slot for its subject, and no row has a `subject`. "
                "If that field has another name, give it with `--set columns.subject=NAME`."
            )
        return asked + self.questions[len(asked) :]

    def rows(self) -> list[Row]:
        if self.instructions:
            raise InputError(f"{self.table.source} holds IFEval's instructions, which can only be given as `utility`.")
        asked = self.filled()
        alike = len(asked) > 1 and not self.turns and len({canonical(row.answer) for row in asked}) < 2
        if alike and len(distinct(asked)) > 1 and not all(row.choices for row in asked):
            raise InputError(
                f"{self.table.source}: every row has the same answer, so each row needs its own `choices`."
            )
        rows = asked or list(passages(self.documents, self.next_lines))
        # A document of one character has no first half.
        if not self.table.published and (short := next((row for row in rows if row.question == NO_SPACE), None)):
            raise InputError(f"{self.table.source}: the document {short.id} is too short to be continued. Remove it.")
        return [row for row in rows if row.question != NO_SPACE]


def content_of(table: Table, columns: Columns) -> Content:
    """Each record gives rows or an error. Only an empty one is passed over."""
    if not table.records:
        enough([], table.source, 1)
    table, paths = with_mapped(replace(table, records={n: _joined(r) for n, r in table.records.items()}), columns)
    names = frozenset(name for record in table.records.values() for name in record)
    if "instruction_id_list" in names:
        instructions = table.each(lambda record, _: json.loads(as_json(record)))
        return Content(table, "IFEval's instructions", names, [], instructions=instructions)
    layout = find_layout(names, columns, nested=False)
    if not holds_rows(layout):
        table.each(lambda record, _: check_spelling(record, FIELDS))
        missing = "question" if "question" not in layout else "answer"
        mapped = "".join(f", and so is `{name}`" for name in mappings(columns, missing))
        first = min(table.records)
        advice = suggestion([*leaves(table.records[first]), *table.origin(first).table.beside])
        raise InputError(
            f"{table.where(first)}: the field `{missing}` is missing{mapped}. If it has "
            f"another name, give that with `--set columns.{missing}=NAME`.{advice}"
        )
    if "text" in layout and not columns.text:
        layout["text"] += ["body"] * ("body" in names)
    unified, synonyms = _with_synonyms(table, layout, names)
    asked, chats, texts = _by_kind(unified, layout)
    ids = _ids(replace(table, records=asked.records | chats.records | texts.records), layout)
    fields = {"id", *["messages"] * bool(chats.records), *["text"] * bool(texts.records)}
    fields |= NAMES.keys() - {"messages", "text"} if asked.records else set()
    used = {name for field in fields for name in layout.get(field, ())} | set(PREAMBLE if chats.records else ())
    used |= set(INPUTS if layout.get("question") == ["instruction"] else ())
    unused = unread(table, names - used - synonyms - NUMBERING, paths)
    if not (asked.records or chats.records):
        documents = texts.each(lambda record, n: (ids[n], _document(record, layout["text"])))
        return Content(table, "documents", names, unused, [], dict(documents), {ids[n] for n in _next_lines(texts)})
    if texts.records:
        raise InputError(
            f"{table.where(min(texts.records))} is a document, and {table.where(min(asked.records or chats.records))} "
            f"is a {'question' if asked.records else 'conversation'}. They are trained and judged differently, so "
            "put each kind in a file and a run of its own."
        )
    kind, rows = questions(asked, layout, ids, columns) if asked.records else ("", [])
    kind = ", and ".join(filter(None, (kind, "conversations" * bool(chats.records))))
    replies = _conversations(chats, layout, ids)
    return Content(table, kind, names, unused, rows + replies, turns=len(replies))


def _joined(record: Record) -> Record:
    """TRL keeps a conversation as two lists of messages."""
    prompt, completion = record.get("prompt"), record.get("completion")
    if not (isinstance(prompt, list) and isinstance(completion, list)):
        return record
    return {name: record[name] for name in record if name not in ("prompt", "completion")} | {
        "messages": prompt + completion
    }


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


def _check_ids(table: Table, values: dict[int, str]) -> None:
    """Only an exact repeat of a row may share its id."""
    firsts: dict[str, int] = {}

    def check(record: Record, number: int) -> None:
        if table.records[first := firsts.setdefault(values[number], number)] != record:
            raise ValueError(f"repeats the id of {table.name(first).replace('-', ' ')}")

    table.each(check)


def _ids(table: Table, layout: Layout) -> dict[int, str]:
    """A data set whose own ids repeat goes by its rows' numbers."""

    def own(record: Record, number: int) -> str:
        value = as_text(record.get(layout["id"][0])) if "id" in layout else None
        return text_field(value, "id") if value else table.name(number)

    ids = dict(zip(table.records, table.each(own), strict=True))
    if table.published and len(set(ids.values())) < len(ids):
        return {number: own({}, number) for number in ids}
    _check_ids(table, ids)
    return ids
