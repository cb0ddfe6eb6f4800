"""`mansu data check`: what a source of rows was read as. It loads no model, and imports no torch."""

from mansu.loading import assignments, build_config
from mansu.printing import printable
from mansu_core.data.prompts import Scoring
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.sources import check_mapping, read_source, rows_of
from mansu_core.data.rows import NO_SPACE
from mansu_core.evaluation.wordings import answer_first, asked, by_letter
from mansu_core.settings import Settings


class Reading(Settings):
    columns: Columns = Columns()
    scoring: Scoring = "text"


def check_data(source: str, set: list[str]) -> int:
    settings = build_config(Reading, None, assignments(set))
    content = read_source(source, settings.columns)
    check_mapping(settings.columns, [content])
    count = len(content.table.records)
    print(f"{source}: {count} rows, read as {content.table.format}\nKind: {content.kind}")
    if content.unused:
        print(f"These fields are not used:\n{_quoted(', '.join(content.unused))}")
    if content.instructions:
        print(f"\nThe first prompt:\n{_quoted(content.instructions[0].get('prompt'))}")
        return 0
    rows = rows_of([content])
    if content.documents:
        print(f"{len(content.documents)} of them hold text. For training, it is cut into {len(rows)} passages.")
    elif len(content.questions) > count:
        print(f"They hold {len(content.questions)} replies, and each is a row of its own.")
    if content.questions and (repeats := len(content.questions) - len(rows)):
        print(f"Warning: {repeats} repeat an earlier row and are left out, which leaves {len(rows)} rows.")
    row = rows[0]
    lettered = settings.scoring == "letter" and row.choices
    prompt, candidates = by_letter(row, row.question, 0, header=True) if lettered else (asked(row), answer_first(row))
    print(f"\nThe first prompt:\n{_quoted(prompt.text.replace(NO_SPACE, ''))}")
    joined = ", which follows without a space" * prompt.text.endswith(NO_SPACE)
    print(f"Its answer{joined}:\n{_quoted(candidates[0])}")
    if row.aliases:
        print("Also accepted:", *map(_quoted, row.aliases), sep="\n")
    if others := candidates[1:]:
        print("The other choices:", *map(_quoted, others), sep="\n")
    return 0


def _quoted(text: object) -> str:
    return "\n".join(f"    {printable(line)}" for line in str(text).split("\n"))
