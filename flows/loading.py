"""A config from a YAML file, keyword arguments and `--set`, or one message that says what is wrong."""

import difflib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from mansu_core.errors import InputError
from mansu_core.reading.files import read_text

C = TypeVar("C", bound=BaseModel)


def build_config(kind: type[C], base: C | str | os.PathLike[str] | None, overrides: Mapping[str, Any]) -> C:
    """Overrides win over the base. A nested key may be written with dots, as in `train.steps`."""
    start: dict[str, Any] = {}
    if base:
        start = base.model_dump() if isinstance(base, BaseModel) else read_yaml(Path(base).expanduser())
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
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        if problem["type"] == "missing":
            raise InputError(f"`{key}` is required: pass --{key}, or set it in the config file.") from None
        cause = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"Bad value for `{key}`: {cause}." if key else f"Bad config: {cause}.") from None


def parse_assignment(text: str) -> tuple[str, str | None]:
    """Values stay text, for the config to convert: YAML would read the revision 0123 as a number."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"--set takes key=value, but got `{text}`.")
    return key, None if value == "null" else value


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(read_text(path)) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return content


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
