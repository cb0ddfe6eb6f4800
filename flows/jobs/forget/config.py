"""The keys of `forget` and `verify`."""

import shlex
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from mansu.config import NO_OUTPUT, JobConfig, Location, Sources
from mansu_core.data.reading.layout import Columns
from mansu_core.deletion.settings import DeletionLimits, EditSettings, RebuildSettings
from mansu_core.evaluation.settings import RelearnSettings
from mansu_core.models.settings import Resources
from mansu_core.quantization.settings import PRECISIONS, SHIPPED, Precision
from mansu_core.settings import Count, Several


def _names(value: Any) -> Any:
    """A name may hold a comma, so one text is one name."""
    return [value] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_names), Field(repr=False)]


class DeletionConfig(JobConfig):
    """The keys that both have. Every key is described in docs/reference.md."""

    out: Location = NO_OUTPUT
    model: Location | None = None
    #: A run empties this before its config is shown or stored.
    who: Names = ()
    untrained: Several[str] = ()
    precisions: Several[Precision] = PRECISIONS
    relearn: RelearnSettings = RelearnSettings()
    limits: DeletionLimits = DeletionLimits()
    resources: Resources = Resources()

    @field_validator("precisions")
    @classmethod
    def _bf16_first(cls, precisions: tuple[Precision, ...]) -> tuple[Precision, ...]:
        return ("bf16", *(each for each in precisions if each not in ("bf16", SHIPPED)))


class VerifyConfig(DeletionConfig):
    after: Location


class ForgetConfig(DeletionConfig):
    after: Location | None = None
    records: Location | None = None
    key: Annotated[str, Field(min_length=1)] | None = None
    label: str | None = None
    fields: Several[str] = ()
    same_person: Several[Count] = ()
    new_person: Several[Count] = ()
    who_file: Location | None = None
    text: Sources | None = None
    columns: Columns = Columns()
    ticket: Annotated[str, Field(max_length=200, coerce_numbers_to_str=True)] | None = None
    received: date | None = None
    dry_run: bool = False
    queue: bool = False
    attacks: Literal["quick", "full"] = "quick"
    base: Location | None = None
    base_revision: str | None = None
    train: str | None = None
    exact: bool = True
    rebuild: RebuildSettings = RebuildSettings()
    edit: EditSettings = EditSettings()

    @field_validator("train")
    @classmethod
    def _has_its_slots(cls, command: str | None) -> str | None:
        if command is not None and not (shlex.split(command) and "{data}" in command and "{out}" in command):
            raise ValueError("the command needs {data} for the redacted text, and {out} for the model's folder")
        return command

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.after or self.queue) and not (self.model and self.records and self.key):
            raise ValueError("give --model, --records and --key, or the last request's output folder with --after")
        if not self.exact and (self.base or self.train):
            raise ValueError("`exact=false` asks for an edit, so it cannot go with --base or --train")
        if both := set(self.same_person) & set(self.new_person):
            raise ValueError(f"`same_person` and `new_person` both have {min(both)}")
        if self.out == NO_OUTPUT and not self.dry_run:
            raise ValueError("`out` is required: pass --out, or set it in the config file")
        return self
