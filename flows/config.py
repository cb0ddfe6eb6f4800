"""The configuration of one `unlearn` run, from a YAML file, keyword arguments and `--set`."""

import difflib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from mansu_core.errors import InputError
from mansu_core.rows import read_text
from mansu_core.settings import (
    AttributionSettings,
    CircuitSettings,
    EvaluationSettings,
    FisherSettings,
    Floor,
    Limits,
    Method,
    Scoring,
    Settings,
    TrainSettings,
)


def _location(value: Any) -> Any:
    return os.path.expanduser(value) if isinstance(value, str | os.PathLike) else value


Location = Annotated[str, BeforeValidator(_location), Field(min_length=1)]


class UnlearnConfig(Settings):
    """Every key is described in docs/configuration.md."""

    schema_version: Literal[1] = 1
    model: Location
    forget: Location
    retain: Location
    out: Location
    related: Location | None = None
    utility: Location | None = None
    text: Location | None = None
    store: Location = Field(
        default_factory=lambda: os.environ.get("MANSU_STORE") or "~/.mansu/store", validate_default=True
    )
    revision: str | None = None
    allow_pickle: bool = False
    method: Method = "mansu"
    floor: Floor | None = None
    scoring: Scoring = "text"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    compute_dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    attribution: AttributionSettings = AttributionSettings()
    circuit: CircuitSettings = CircuitSettings()
    fisher: FisherSettings = FisherSettings()
    train: TrainSettings = TrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _floor_fits_method(self) -> Self:
        if self.floor and (self.floor == "lattice") != (self.method == "mansu"):
            raise ValueError(
                f"the floor `{self.floor}` does not go with the method `{self.method}`: "
                "`mansu` trains through `lattice`, and `mansu-paper` takes any of the others"
            )
        return self

    @property
    def chosen_floor(self) -> Floor:
        return self.floor or ("lattice" if self.method == "mansu" else "tensor")


def build_config(base: UnlearnConfig | str | os.PathLike[str] | None, overrides: Mapping[str, Any]) -> UnlearnConfig:
    """Overrides win over the base. A nested key may be written with dots, as in `train.steps`."""
    if isinstance(base, UnlearnConfig):
        start = base.model_dump()
    else:
        start = _read_yaml(Path(base).expanduser()) if base else {}
    known = list(_keys(UnlearnConfig))
    nested: dict[str, Any] = {}
    for key, value in [*_flattened(start), *_flattened(overrides)]:
        if key not in known:
            if value is None and key in UnlearnConfig.model_fields:
                continue  # A section heading with nothing under it.
            raise InputError(f"Unknown config key `{key}`. {_suggestion(key, known)}")
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return UnlearnConfig(**nested)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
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


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(read_text(path)) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return content


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping | BaseModel):
            yield from _flattened(dict(value), f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _keys(settings: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in settings.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _keys(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name


def _suggestion(key: str, known: list[str]) -> str:
    key = key.lower()
    near = [name for name in known if key in name.split(".")] or difflib.get_close_matches(key, known, n=1)
    return f"Did you mean {' or '.join(f'`{name}`' for name in near)}?" if near else f"Keys: {', '.join(known)}."
