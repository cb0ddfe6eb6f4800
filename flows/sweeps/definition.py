"""A sweep's file: a base config, axes and exclusions, expanded to a checked config for each cell."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from mansu.config import JobConfig, store_url
from mansu.jobs import JOBS
from mansu.loading import build_config, dotted, read_yaml, validated
from mansu_core.data.reading.nested import as_json
from mansu_core.errors import InputError
from mansu_core.settings import Settings, one_of
from mansu_tasks.store.artifacts import Store

MAX_CELLS = 10_000
NAME = r"\w[\w.-]{0,99}"


class SweepFile(Settings):
    schema_version: Literal[1] = 1
    name: Annotated[str, Field(pattern=f"^{NAME}$", coerce_numbers_to_str=True)]
    job: Annotated[str, one_of([name for name, spec in JOBS.items() if spec.can_be_swept])] = "unlearn"
    store: str | None = None
    require: Literal["pass"] | None = None
    #: Config keys, or the path of a config file.
    base: Any = None
    axes: dict[str, Any] | None = None
    exclude: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class Definition:
    name: str
    job: str
    store: str | None
    require: str | None
    axes: list[str]
    #: Each cell's value on every axis, and its config.
    cells: list[tuple[dict[str, Any], JobConfig]]


def describe(labels: Mapping[str, Any]) -> str:
    return " ".join(f"{axis}={label}" for axis, label in labels.items())


def read_definition(file: str | os.PathLike[str]) -> Definition:
    path = Path(file).expanduser()
    content = {"name": re.sub(r"[^\w.-]+", "-", path.stem).strip(".-"), **read_yaml(path)}
    if unknown := content.keys() - SweepFile.model_fields.keys():
        raise InputError(
            f"Unknown key `{min(map(str, unknown))}` in {path}. A sweep takes {', '.join(SweepFile.model_fields)}; "
            "config keys go under `base` or `axes`."
        )
    sweep = validated(SweepFile, content)
    base = read_yaml(Path(sweep.base).expanduser()) if isinstance(sweep.base, str) else sweep.base or {}
    if not isinstance(base, dict):
        raise InputError("`base` must hold config keys, or be the path of a config file.")
    base = dotted(base, "`base`")
    axes = {axis: _choices(axis, values) for axis, values in (sweep.axes or {}).items()}
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise InputError(f"The axes make {count:,} cells, and the limit is {MAX_CELLS:,}. Split the sweep.")
    exclusions = [_exclusion(rule, axes) for rule in sweep.exclude or []]
    cells = []
    for chosen in product(*axes.values()):
        labels = dict(zip(axes, chosen, strict=True))
        if not any(all(labels[axis] in values for axis, values in rule.items()) for rule in exclusions):
            cells.append(_cell(JOBS[sweep.job].config, base, axes, labels))
    if not cells:
        raise InputError("The exclusions leave no cell.")
    if not isinstance(store := sweep.store or base.get("store"), str | None):
        raise InputError("`store` must be a folder or a URL.")
    return Definition(sweep.name, sweep.job, store, sweep.require, list(axes), cells)


def locate(sweep: str | None, store: str | None) -> tuple[Any, Store]:
    """The name and the store of a sweep that is given by its name or by its file."""
    if sweep and Path(sweep).is_file():
        definition = read_definition(sweep)
        sweep, store = definition.name, store or definition.store
    return sweep, Store(store_url(store)).initialise(create=False)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def _choices(axis: str, values: Any) -> dict[str, dict[str, Any]]:
    """The settings that each label of an axis stands for."""
    if not re.fullmatch(NAME, axis):
        raise InputError(f"The name of the axis `{axis}` may hold only letters, digits, `_`, `-` and `.`.")
    if isinstance(values, dict) and all(isinstance(group, dict | None) for group in values.values()):
        choices = {_text(label): dotted(group or {}, f"the axis `{axis}`") for label, group in values.items()}
    elif isinstance(values, list) and not any(isinstance(value, dict) for value in values):
        choices = {_text(value): {axis: value} for value in values}
    else:
        raise InputError(
            f"The axis `{axis}` must be a list of values, such as `train.steps: [50, 100]`, or names that each "
            "stand for several keys, such as `data: {birds: {forget: a.jsonl, retain: b.jsonl}}`."
        )
    if not choices:
        raise InputError(f"The axis `{axis}` has no values.")
    if fixed := {key for settings in choices.values() for key in settings} & {"out", "store"}:
        raise InputError(f"An axis cannot set `{min(fixed)}`: every cell's results go to the sweep's store.")
    return choices


def _exclusion(rule: Mapping[str, Any], axes: Mapping[str, Mapping[str, Any]]) -> dict[str, set[str]]:
    """A mistyped exclusion would silently run what was meant to be left out."""
    found: dict[str, set[str]] = {}
    for axis, values in rule.items():
        if axis not in axes:
            raise InputError(f"An exclusion names `{axis}`, which is not an axis. The axes: {', '.join(axes)}.")
        for value in values if isinstance(values, list) and _text(values) not in axes[axis] else [values]:
            if not (labels := {label for label in axes[axis] if _same(label, _text(value))}):
                raise InputError(f"An exclusion names `{axis}: {value}`, but the axis has {', '.join(axes[axis])}.")
            found.setdefault(axis, set()).update(labels)
    return found


def _same(a: str, b: str) -> bool:
    with suppress(ValueError):
        return a == b or float(a) == float(b)
    return False


def _cell(
    kind: type[JobConfig], base: dict[str, Any], axes: Mapping[str, Any], labels: dict[str, Any]
) -> tuple[dict[str, Any], JobConfig]:
    settings: dict[str, Any] = {}
    for axis, label in labels.items():
        if twice := settings.keys() & axes[axis][label].keys():
            raise InputError(f"Two axes set `{min(twice)}`, and one of them is `{axis}`.")
        settings |= axes[axis][label]
    try:
        config = build_config(kind, None, base | settings | {"out": "-", "store": "-"})
    except InputError as error:
        raise InputError(f"In the cell {describe(labels)}: {error}" if labels else str(error)) from None
    for axis, label in labels.items():
        # A number stays a number in the results, however YAML spelled it.
        if list(axes[axis][label]) == [axis] and _text(axes[axis][label][axis]) == label:
            value = reduce(getattr, axis.split("."), config)
            labels[axis] = value if isinstance(value, int | float) else label
    return labels, config
