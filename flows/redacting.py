"""`redact`: a training text without some people. It needs no model and no store, and imports no torch."""

import gc
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import model_validator

from mansu.config import Location
from mansu.jobs.forget.config import Names
from mansu.jobs.forget.naming import known_columns, requested_fields, wanted_names
from mansu_core.data.reading.layout import Columns
from mansu_core.deletion.people import find_people, read_people
from mansu_core.deletion.redaction import Place, Redactor
from mansu_core.deletion.text_files import TextFile
from mansu_core.errors import InputError
from mansu_core.settings import Settings, Several
from mansu_tasks.store.filesystem import open_privately


class RedactConfig(Settings):
    records: Location
    key: str
    text: Location
    who: Names = ()
    who_file: Location | None = None
    label: str | None = None
    fields: Several[str] = ()
    out: Location | None = None
    dry_run: bool = False
    columns: Columns = Columns()

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.out or self.dry_run):
            raise ValueError("`out` is required: pass --out, or --dry-run")
        return self


@dataclass(frozen=True)
class RedactResult:
    #: None after a dry run.
    out: Path | None
    #: For the name and each requested field, how many places were dropped with their records or replaced.
    found: dict[str, int]
    #: Those, and the near matches that were left in. They quote the text.
    places: list[Place] = field(repr=False)


@contextmanager
def _without_collections() -> Iterator[None]:
    """A large table and text are millions of small objects without cycles, which the collector would walk again and
    again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_collections()
def redact_text(config: RedactConfig) -> RedactResult:
    people = read_people(config.records, config.key, config.label)
    if not (wanted := wanted_names(config.who, config.who_file, config.key)):
        raise InputError("Name at least one person, with --who or --who-file.")
    fields = known_columns("--fields", config.fields, people, {})
    deleted = requested_fields(find_people(people, wanted), fields, config.label)
    text, out = TextFile.read(config.text, config.columns), None if config.dry_run else Path(str(config.out))
    if out:
        _check_output(out, text, config)
    redactor = Redactor(people, deleted, () if fields else deleted)
    redacted = redactor.redacted(text)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        # Only its owner may read it, and a file that is cut short never has the name.
        with open(partial := out.with_name(f".{out.name}.partial"), "wb", opener=open_privately) as file:
            file.write(redacted.data)
        partial.replace(out)
    asked = ["name"] * (not fields) + sorted({name for columns in deleted.values() for name in columns})
    counts = Counter(place.field for place in redactor.places if place.action != "near")
    return RedactResult(out, dict.fromkeys(asked, 0) | counts, redactor.places)


def _check_output(out: Path, text: TextFile, config: RedactConfig) -> None:
    if "://" in str(config.out) or out.suffix.lower() != text.suffix or out.is_dir():
        raise InputError(f"--out must be a file on this machine, and its name must end in {text.suffix}.")
    for given in filter(None, (config.text, config.records, config.who_file)):
        if out.exists() and os.path.exists(given) and out.samefile(given):
            raise InputError(f"--out is {given}, which would be lost. Give another file.")
