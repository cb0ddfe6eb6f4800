"""JSON and YAML within the limits, and with no key given twice. Both parsers raise ValueError for any fault."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import yaml

from mansu_core.data.reading.limits import MAX_DEPTH, MAX_YAML_BYTES, MIB
from mansu_core.data.reading.tables import Number

QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
#: The longest cell that is parsed as Python, whose parser takes hundreds of bytes for each value.
LONGEST_LITERAL = 2**20
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


def _without_repeats(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("an object gives one of its fields twice")
    return found


_PLAIN = json.JSONDecoder()
_AS_TYPED = json.JSONDecoder(parse_int=Number, parse_float=Number, object_pairs_hook=_without_repeats)


def parse_json(text: str, as_typed: bool = False) -> Any:
    """Rows are read `as_typed`, which keeps each number's own spelling."""
    try:
        value = (_AS_TYPED if as_typed else _PLAIN).decode(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return value
    level = [value]
    for _ in range(MAX_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [entry for entries in inside for entry in entries if isinstance(entry, dict | list)]
    if level:
        raise ValueError(TOO_DEEP)
    return value


def parse_cell(cell: str) -> Any:
    """The list or object that a table's cell holds, as JSON or as pandas writes it, or else None."""
    if not (cell := cell.strip()).startswith(("[", "{")):
        return None
    with suppress(ValueError):
        return parse_json(cell, as_typed=True)
    if len(cell) > LONGEST_LITERAL:
        raise ValueError("a long list in a cell is not valid JSON")
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # NumPy leaves out the commas, and Python would then join the texts into one.
        if re.fullmatch(rf"\[(?:\s*+(?:{QUOTED})\s*+,?)*+\]", cell):
            return [ast.literal_eval(entry) for entry in re.findall(QUOTED, cell)]
        return ast.literal_eval(cell)
    return None


def as_json(value: Any) -> str:
    """JSON text whose numbers are spelled as they were typed."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(str(key))}: {as_json(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_json, value)) + "]"
    return str(value) if isinstance(value, Number) else json.dumps(value, ensure_ascii=False, default=str)


def parse_yaml(text: str) -> Any:
    try:
        _check_expansion(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the file.
        raise ValueError(
            f"{error.problem}, on line {error.problem_mark.line + 1 if error.problem_mark else 1}"
        ) from None
    except (yaml.YAMLError, LookupError, AttributeError, TypeError, OverflowError):
        raise ValueError("it holds a control character, or a value that does not fit its tag") from None


def _check_expansion(text: str) -> None:
    """From the parser's events, since a few aliases of aliases can stand for more than fits in memory."""
    anchored: dict[str | None, tuple[int, int]] = {}
    # For each open list or mapping: its anchor, the size before it, and the height of what it holds so far.
    opened: list[tuple[str | None, int, int]] = [(None, 0, 0)]
    size = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size, 0))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, inside = opened.pop()
            anchored[anchor] = size - before, (height := inside + 1)
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = 1 + len(event.value), 0
            size += 1 + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                raise ValueError("an alias names an anchor that is missing, or that holds the alias itself")
            repeated, height = anchored[event.anchor]
            size += repeated
        opened[-1] = (*opened[-1][:2], max(opened[-1][2], height))
        if len(opened) - 1 + height > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if size > MAX_YAML_BYTES:
            raise ValueError(
                f"with its aliases written out, it is larger than the limit of {MAX_YAML_BYTES // MIB} MiB"
            )


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Before `<<` merges other mappings in, whose keys this one may override."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise ValueError(f"the key `{key.value}` is given twice, on line {key.start_mark.line + 1}")
            seen.add(key.value)
        return node
