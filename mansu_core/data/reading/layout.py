"""Which of a table's columns holds which field."""

import re
from collections.abc import Collection
from typing import Literal

from mansu_core.data.reading.tables import column_name
from mansu_core.settings import Settings, Several

#: The names under which each field is looked for, in order.
NAMES = {
    # An `id` column often holds email addresses, and reports print ids. So it is used only if it is mapped.
    "id": (),
    "question": ("question", "prompt"),
    "answer": ("answer", "answerkey", "correct_answer", "response", "completion", "gt"),
    "choices": ("choices", "options"),
    "paraphrases": ("paraphrases", "paraphrased_question"),
    "corrupted": ("corrupted",),
    "subject": ("subject",),
    "text": ("text",),
    "messages": ("messages",),
    "paraphrased_answer": ("paraphrased_answer",),
    "perturbed_answer": ("perturbed_answer",),
}
#: A near miss of one of these is taken for a slip.
FIELDS = ("question", "answer", "choices", "paraphrases", "corrupted")
LISTS = ("choices", "paraphrases", "messages", "perturbed_answer")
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
    paraphrases: str | None = None
    subject: str | None = None
    text: str | None = None
    messages: str | None = None
    answer_is: Literal["auto", "text", "letter", "index", "number"] = "auto"


def find_layout(names: Collection[str], columns: Columns) -> Layout:
    """A mapping applies to each table that has its columns, so that files with other names can go together."""
    layout = {}
    for field, own in NAMES.items():
        mapped = mapped_names(columns, field)
        found = mapped if mapped and set(mapped) <= set(names) else [name for name in own if name in names][:1]
        if found:
            layout[field] = found
    if "choices" not in layout and (options := option_columns(names)):
        layout["choices"] = options
    return layout


def mapped_names(columns: Columns, field: str) -> list[str]:
    mapped = getattr(columns, field, None) or ()
    return [column_name(name) for name in ([mapped] if isinstance(mapped, str) else mapped)]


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
