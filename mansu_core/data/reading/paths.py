"""What a mapping may be beside a column's name: a dotted path to a nested field, or a template over a row's fields.

Both only look up keys and positions in the row's own data. `str.format` is not used, since it reads attributes.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from mansu_core.data.reading.nested import parse_cell
from mansu_core.data.reading.tables import Record, as_record, column_name, text_field

PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
#: Where a prompt's subject goes, as CounterFact and ParaRel write it.
SUBJECT_SLOT = re.compile(r"(?<!\{)\{\}|\[X\]")


def paths_in(mapping: str) -> list[str]:
    return [column_name(path) for path in PLACEHOLDER.findall(mapping) if path] or [column_name(mapping)]


def root_of(path: str, names: Collection[str]) -> str:
    """A column's own name may hold dots."""
    return path if path in names else path.partition(".")[0]


def applies(mapping: str, names: Collection[str]) -> bool:
    return column_name(mapping) in names or all(root_of(path, names) in names for path in paths_in(mapping))


def at_path(record: Record, path: str) -> Any:
    """None if there is no such field."""
    value = record.get(root := root_of(path, record))
    for key in path.removeprefix(root).split(".")[1:]:
        value = _inside(parse_cell(value) if isinstance(value, str) else value, key)
    return value


def _inside(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return as_record(value.items()).get(key)
    if not isinstance(value, list):
        return None
    if re.fullmatch(r"[0-9]{1,7}", key):
        return value[int(key)] if int(key) < len(value) else None
    found = [_inside(entry, key) for entry in value if isinstance(entry, dict)]
    return found[0] if len(found) == 1 else found


def value_of(mapping: str, record: Record) -> Any:
    def text(match: re.Match[str]) -> str:
        return text_field(at_path(record, column_name(match[1])), match[1]) if match[1] else match[0][0]

    is_template = any(PLACEHOLDER.findall(mapping))
    return PLACEHOLDER.sub(text, mapping) if is_template else at_path(record, column_name(mapping))


def leaves(record: Record, prefix: str = "") -> Iterator[str]:
    """The path of each field that holds no others."""
    for name, value in record.items():
        if isinstance(value, dict) and value:
            yield from leaves(as_record(value.items()), f"{prefix}{name}.")
        else:
            yield prefix + name
