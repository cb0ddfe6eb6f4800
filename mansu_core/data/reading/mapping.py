"""Applies the user's paths and templates to a table, and suggests a mapping for one that cannot be read."""

import shlex
from collections.abc import Collection, Iterable
from dataclasses import replace

from mansu_core.data.reading.layout import NAMES, Columns, mappings
from mansu_core.data.reading.limits import MAX_DATA_SET_BYTES, check_size
from mansu_core.data.reading.paths import applies, at_path, leaves, paths_in, root_of, value_of
from mansu_core.data.reading.tables import Record, Table, column_name, is_filled
from mansu_core.errors import InputError

#: How a path often ends, for each field, in order of preference.
HINTS = {
    "question": (*NAMES["question"], "template", "pattern", "prompt_templates", "masked_sentence", "cloze", "q"),
    "answer": (
        *("target_true.str", "target_true", *NAMES["answer"], "answer.value", "target.str", "target"),
        *("object", "obj_label", "attribute", "label", "a"),
    ),
    "subject": (*NAMES["subject"], "sub_label", "entity"),
    "paraphrases": NAMES["paraphrases"],
}


def with_mapped(table: Table, columns: Columns) -> tuple[Table, set[str]]:
    """Each path and template becomes a column of that name. Also gives the paths that were read."""
    names = {name for record in table.records.values() for name in record}
    wanted = {
        column_name(mapping): mapping
        for field in NAMES
        for mapping in mappings(columns, field)
        if column_name(mapping) not in names and applies(mapping, names)
    }
    # A nested prompt's subject stands beside it.
    parent = column_name(columns.question or "").rpartition(".")[0]
    if parent and not columns.subject and "subject" not in names and applies(f"{parent}.subject", names):
        wanted["subject"] = f"{parent}.subject"
    paths, size = {name: paths_in(mapping) for name, mapping in wanted.items()}, 0

    def mapped(record: Record, _: int) -> Record:
        nonlocal size
        own = (name for name in wanted if any(is_filled(at_path(record, path)) for path in paths[name]))
        added = {name: value_of(wanted[name], record) for name in own}
        size += sum(len(value) for value in added.values() if isinstance(value, str))
        check_size(f"{table.source}, with its templates filled in,", size, MAX_DATA_SET_BYTES)
        return record | added

    records = dict(zip(table.records, table.each(mapped), strict=True)) if wanted else table.records
    return replace(table, records=records), {path for own in paths.values() for path in own}


def unread(table: Table, names: Collection[str], paths: Collection[str]) -> list[str]:
    """Those of the columns that no path reads or, of one that is read in part, its other fields in the first row."""
    roots, first = {root_of(path, names) for path in paths}, next(iter(table.records.values()))
    inner = leaves({name: first[name] for name in roots if name in names and name in first})
    others = [leaf for leaf in inner if not any(_overlap(leaf, path) for path in paths)]
    return sorted({*names} - roots | {*others})


def _overlap(path: str, other: str) -> bool:
    return f"{path}.".startswith(f"{other}.") or f"{other}.".startswith(f"{path}.")


def suggestion(paths: Iterable[str]) -> str:
    """A sentence, or nothing. It holds only paths that end in a hint, so that no row's text can get into it."""
    by_depth = sorted(paths, key=lambda path: path.count("."))
    found = {
        field: next((path for hint in hints for path in by_depth if f".{path}".endswith(f".{hint}")), "")
        for field, hints in HINTS.items()
    }
    if found["question"].endswith("prompt_templates"):
        found["question"] += ".0"
    if found["subject"] and not found["question"]:
        found["question"] = f"YOUR WORDS ABOUT {{{found['subject']}}}"
    flags = [
        f"--set columns.{field}={shlex.quote(path)}" for field, path in found.items() if path not in ("", *NAMES[field])
    ]
    return (
        f" This may be what you want: `{' '.join(flags)}`." if flags and found["question"] and found["answer"] else ""
    )


class NoHeaderError(InputError):
    """No row of a table names the columns that are needed."""


def no_header(source: str, rows: Iterable[list[str]]) -> InputError:
    """`rows` are those that might have been its header."""
    advice = next(filter(None, (suggestion(map(column_name, cells)) for cells in rows)), "")
    return NoHeaderError(
        f"{source} has no header with `question` and `answer`, `messages` or `text`. Add one, or name your own "
        f"columns, as in `--set columns.question=Frage --set columns.answer=Antwort`.{advice}"
    )
