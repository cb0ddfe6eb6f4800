"""A topic's inputs: its corpus, which is trained on, and its test exam, which is not."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mansu_core.data.general import general_prose, general_rows
from mansu_core.data.reading.files import enough
from mansu_core.data.rows import Row, canonical
from mansu_core.data.splits import at_most
from mansu_core.data.topics import Topic
from mansu_core.errors import InputError

#: The most passages of a corpus that are used. An edit with the default steps reads fewer.
PASSAGES = 8192
#: A question of fewer words than this may stand in any text.
QUOTED_WORDS = 8


def corpus_and_exam(given: Mapping[str, list[Row]]) -> tuple[list[Row], dict[str, list[Row]], list[str]]:
    """The forget corpus, the other sets with the test exam as their `forget` rows, and warnings."""
    rows = dict(given)
    exam, warnings = rows.pop("forget_test"), []
    for row in (row for row in exam if not row.choices):
        raise InputError(f"`forget_test` is an exam, so each row needs choices, and {row.id} has none.")
    questions = [canonical(row.question) for row in exam if len(row.question.split()) >= QUOTED_WORDS]
    for name in (name for name in ("forget", "retain") if name in rows and rows[name][0].form == "passage"):
        sample = at_most(rows[name], PASSAGES)
        texts = [canonical(row.text) for row in sample]
        whole = "\n".join(texts)
        quoted = [question for question in questions if question in whole]
        apart = [row for row, text in zip(sample, texts, strict=True) if not any(each in text for each in quoted)]
        rows[name] = enough(apart, f"The {name} corpus, without the test questions,")
        if count := len(sample) - len(apart):
            warnings.append(f"Of the {name} passages, {count} quote a test question and are left out.")
    return rows.get("forget", []), rows | {"forget": [replace(row, form="exam") for row in exam]}, warnings


def topic_of(corpus: Sequence[Row], kept: Sequence[Row]) -> Topic:
    general = [*kept, *general_rows(), *general_rows(more=True)]
    return Topic((row.text for row in corpus), [*(row.text for row in general), *general_prose()])
