"""Which of a table's columns holds which field."""

import re
from collections.abc import Collection
from typing import Literal

from mansu_core.data.reading.paths import SUBJECT_SLOT, applies
from mansu_core.data.reading.tables import column_name
from mansu_core.settings import Settings, Several

#: The names under which each field is looked for, in order.
NAMES = {
    # An `id` column often holds email addresses, and reports print ids. So it is used only if it is mapped.
    "id": (),
    "question": ("question", "prompt", "instruction", "query", "src", "input"),
    "answer": ("answer", "answerkey", "correct_answer", "response", "completion", "gt", "answers", "output"),
    "choices": ("choices", "options"),
    "paraphrases": ("paraphrases", "paraphrased_question", "rephrase", "paraphrase_prompts"),
    "corrupted": ("corrupted",),
    "subject": ("subject",),
    "text": ("text",),
    "messages": ("messages", "conversations", "conversation"),
    "paraphrased_answer": ("paraphrased_answer",),
    "wrong_answers": ("wrong_answers", "perturbed_answer", "incorrect_answers", "distractors"),
}
#: A near miss of one of these is taken for a slip.
FIELDS = ("question", "answer", "choices", "paraphrases", "corrupted")
LISTS = ("choices", "paraphrases", "messages", "wrong_answers")
#: The fields that questions, conversations and documents need.
KINDS = ({"question", "answer"}, {"messages"}, {"text"})
OPTION = re.compile(r"((?:option|choice)[_-]?)(\d+|[a-z])|()([a-z])")
Layout = dict[str, list[str]]


class Columns(Settings):
    """The user's names for the fields."""

    id: str | None = None
    question: str | None = None
    answer: str | None = None
    choices: Several[str] = ()
    wrong_answers: str | None = None
    paraphrases: str | None = None
    subject: str | None = None
    text: str | None = None
    messages: str | None = None
    answer_is: Literal["auto", "text", "letter", "index", "number"] = "auto"


def find_layout(names: Collection[str], columns: Columns, nested: bool = True) -> Layout:
    """A mapping applies to each table that has its columns, so that files with other names can go together.

    With `nested`, a path or a template counts if the columns that it starts from are there."""
    layout = {}
    for field, own in NAMES.items():
        mapped = mappings(columns, field)
        if mapped and all(column_name(each) in names or (nested and applies(each, names)) for each in mapped):
            layout[field] = list(map(column_name, mapped))
        elif found := [name for name in own if name in names][:1]:
            layout[field] = found
    if (
        columns.text
        and layout.get("text") == [column_name(columns.text)]
        and not (columns.question or columns.messages)
    ):
        # Whoever maps `text` wants documents, unless the table has its questions or messages under their usual names.
        layout = {f: own for f, own in layout.items() if f not in ("question", "messages") or own[0] in (f, "prompt")}
    if "choices" not in layout and (options := option_columns(names)):
        layout["choices"] = options
    return layout


def mappings(columns: Columns, field: str) -> list[str]:
    """As the user wrote them, but that a slot for the subject names its column."""
    mapped, subject = getattr(columns, field, None) or (), f"{{{columns.subject or 'subject'}}}"
    return [SUBJECT_SLOT.sub(lambda _: subject, each) for each in ([mapped] if isinstance(mapped, str) else mapped)]


def holds_rows(layout: Layout) -> bool:
    return any(wanted <= layout.keys() for wanted in KINDS)


def option_columns(names: Collection[str]) -> list[str]:
    """A, B, C or option1, option2, option3, as far as they run without a gap."""
    for stem in sorted({match[1] or "" for name in names if (match := OPTION.fullmatch(name))}, reverse=True):
        for labels in (map(str, range(26)), map(str, range(1, 27)), "abcdefghijklmnopqrstuvwxyz"):
            wanted = [stem + label for label in labels]
            count = next((n for n, name in enumerate(wanted) if name not in names), len(wanted))
            if count > 1:
                return wanted[:count]
    return []
