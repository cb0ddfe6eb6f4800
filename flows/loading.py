"""A config from a YAML file, keyword arguments and `--set`, or one message that says what is wrong."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from mansu.config import SETS
from mansu_core.data.reading.files import read_text
from mansu_core.data.reading.limits import MAX_YAML_BYTES
from mansu_core.data.reading.nested import parse_yaml
from mansu_core.errors import InputError

C = TypeVar("C", bound=BaseModel)


def build_config(kind: type[C], base: C | str | os.PathLike[str] | None, overrides: Mapping[str, Any]) -> C:
    """Overrides win over the base. A nested key may be written with dots, as in `train.steps`."""
    start: dict[str, Any] = {}
    if isinstance(base, BaseModel):
        # Its defaults are left to be filled in again, since an override can change them. The store's is settled.
        start = base.model_dump(exclude_unset=True) | base.model_dump(include={"store"})
    elif base:
        start = dotted(read_yaml(Path(base).expanduser()), str(base))
    known = list(keys_of(kind))
    nested: dict[str, Any] = {}
    for key, value in [*flattened(start), *flattened(overrides)]:
        if key not in known:
            if value is None and any(name.startswith(f"{key}.") for name in known):
                continue  # A section heading with nothing under it.
            raise InputError(f"Unknown config key `{key}`. {_suggestion(key, known)}")
        *sections, name = key.split(".")
        place = nested
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = value
    return validated(kind, nested)


def validated(kind: type[C], values: Mapping[str, Any]) -> C:
    try:
        return kind(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        # pydantic adds a list's positions, and the names of a union's types, to the key.
        key = ".".join(
            takewhile(lambda part: re.fullmatch(r"\w+", part), (p for p in problem["loc"] if isinstance(p, str)))
        )
        if problem["type"] == "missing":
            raise InputError(f"`{key}` is required: pass --{key}, or set it in the config file.") from None
        cause = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"Bad value for `{key}`: {cause}." if key else f"Bad config: {cause}.") from None


def assignments(texts: Sequence[str]) -> dict[str, Any]:
    """`--set`'s values stay text, for the config to convert: YAML would read the revision 0123 as a number."""
    given: dict[str, list[str | None]] = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"--set takes key=value, but got `{text}`.")
        given.setdefault(key, []).append(None if value == "null" else value)
    for key, values in given.items():
        if len(set(values)) > 1 and key not in (*SETS, "teach.rows", "train_retain", "who"):
            raise InputError(f"--set gives `{key}` twice, and it takes one value.")
    return {key: values if len(set(values)) > 1 else values[0] for key, values in given.items()}


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = parse_yaml(read_text(path, MAX_YAML_BYTES)) or {}
    except ValueError as error:
        raise InputError(f"Cannot read the YAML file {path}: {error}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return content


def dotted(values: Mapping[str, Any], source: str) -> dict[str, Any]:
    """A file's keys with dots. It could give one both as `train.steps` and under `train`."""
    found: dict[str, Any] = {}
    for key, value in flattened(values):
        if key in found:
            raise InputError(f"The key `{key}` is given twice in {source}.")
        found[key] = value
    return found


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping | BaseModel):
            yield from flattened(dict(value), f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def keys_of(settings: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in settings.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from keys_of(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name


def _suggestion(key: str, known: list[str]) -> str:
    key = key.lower()
    near = [name for name in known if key in name.split(".")] or difflib.get_close_matches(key, known, n=1)
    return f"Did you mean {' or '.join(f'`{name}`' for name in near)}?" if near else f"Keys: {', '.join(known)}."
