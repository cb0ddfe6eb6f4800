"""From a sweep's file to cells that are checked, and named by the content of everything that they read."""

import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from mansu.config import JobConfig, store_url
from mansu.jobs import JOBS
from mansu.jobs.spec import JobSpec
from mansu.loading import flattened
from mansu.sweeps.definition import describe, read_definition
from mansu_core.digests import sha256, to_json
from mansu_core.errors import InputError
from mansu_core.models.checkpoint import hub_commit
from mansu_core.settings import Settings
from mansu_tasks.store.sweep_tables import FIXED, Line, make_table
from mansu_tasks.store.uploads import Upload
from mansu_tasks.versions import release

T = TypeVar("T")
#: These change no result, so a sweep that ran out of memory keeps its finished cells when they are set.
MEMORY_KEYS = {"resources.micro_batch", "resources.checkpointing", "resources.memory_gb"}


class Cell(Settings):
    """All that a worker is told. It names files and holds nothing from them."""

    id: str
    job: str
    #: By dotted key, as the user wrote it, with a Hub model's revision resolved.
    config: dict[str, Any]
    #: For each key that names a local file or folder, its content's key in the store.
    uploads: dict[str, str]
    #: The key in the store of each part of its inputs, for a job that sends them as they were read.
    rows: dict[str, str]
    #: The hash of any code of the user's that it runs.
    own_code: str = ""

    def sent(self) -> dict[str, str]:
        return self.uploads | {f"rows.{name}": key for name, key in self.rows.items()}


@dataclass(frozen=True)
class Sweep:
    store: str
    cells: dict[str, Cell]
    uploads: dict[str, Upload]
    #: With every cell waiting.
    table: pd.DataFrame

    def names(self) -> dict[str, str]:
        return {row["cell"]: cell_name(labels, row) for labels, row in by_labels(self.table).items()}


def cell_name(labels: str, line: Line) -> str:
    return f"{line['cell'][:10]} {labels}".strip()


def by_labels(table: pd.DataFrame) -> dict[str, Line]:
    """A cell's id changes with its data. Its values on the axes are what it has in common with an earlier run's."""
    rows: list[Any] = table.filter([*FIXED, *table.attrs["axes"]]).to_dict("records")
    return {describe({axis: row[axis] for axis in sorted(table.attrs["axes"])}): row for row in rows}


def plan_sweep(file: str | os.PathLike[str], store: str | os.PathLike[str] | None) -> Sweep:
    definition, planner, rows, cells = read_definition(file), _Planner(), [], {}
    if taken := set(definition.axes) & set(FIXED):
        raise InputError(f"An axis cannot be called `{min(taken)}`, which is a column of the results.")
    for labels, config in definition.cells:
        try:
            cell = planner.cell(JOBS[definition.job], config)
        except InputError as error:
            raise InputError(f"In the cell {describe(labels)}: {error}" if labels else str(error)) from None
        cells[cell.id] = cell
        rows.append({"sweep": definition.name, "job": definition.job, "cell": cell.id, **labels, "state": "waiting"})
    about = {"name": definition.name, "job": definition.job, "axes": definition.axes, "ended": False}
    about |= {"require": definition.require, "file": os.path.expanduser(file), "folder": os.getcwd()}
    started = datetime.now(UTC)
    run = {"run": f"{started:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}", "started": started.isoformat(timespec="seconds")}
    table = make_table(rows, about | run | {"uploads": sorted(planner.uploads)})
    mixed = [axis for axis in definition.axes if table[axis].dtype == object]
    return Sweep(store_url(store or definition.store), cells, planner.uploads, table.astype(dict.fromkeys(mixed, str)))


def _values(config: JobConfig) -> dict[str, Any]:
    return dict(flattened(config.model_dump(mode="json", exclude={"out", "store"})))


@dataclass
class _Planner:
    """Each distinct file, model and set of inputs is read once, however many cells share it."""

    uploads: dict[str, Upload] = field(default_factory=dict)
    known: dict[tuple[Any, ...], Any] = field(default_factory=dict)
    release: dict[str, object] = field(default_factory=release)

    def once(self, function: Callable[..., T], *arguments: Any) -> T:
        if (key := (function, *arguments)) not in self.known:
            self.known[key] = function(*arguments)
        return self.known[key]

    def cell(self, spec: JobSpec, config: JobConfig) -> Cell:
        values = _values(config)
        if values.get("dry_run"):
            raise InputError("A cell cannot be a dry run. Use `mansu sweep --dry-run`.")
        read_keys = (*spec.models, *spec.files, *spec.sources, "allow_pickle")
        read = to_json([value for key, value in values.items() if key in read_keys or key.startswith(spec.read_with)])
        if (read,) not in self.known:
            checked, inputs = spec.read(config, {})
            parts = self.to_send({name: Upload.of_value(value) for name, value in spec.parts(inputs).items()})
            self.known[read,] = getattr(checked, spec.base), inputs, parts
        values[spec.base], inputs, rows = self.known[read,]
        local = {key: self.once(Upload.of_file, Path(values[key])) for key in spec.files if values[key]}
        for key, revision in spec.models.items():
            tokenizer = config.tokenizer if key == spec.base else None
            if values[key] and (tokenizer or Path(values[key]).exists()):
                given = values[key], revision and values[revision], not revision, config.allow_pickle, tokenizer
                local[key] = self.once(Upload.of_model, *given)
            elif values[key] and revision:
                values[revision] = self.once(hub_commit, values[key], values[revision])
        uploads, located = (
            self.to_send(local),
            {key: values[key] for pair in spec.models.items() for key in pair if key},
        )
        filled = _values(spec.with_defaults(config, inputs)) | located
        deciding = {key: value for key, value in filled.items() if key not in (*MEMORY_KEYS, *spec.sources)} | uploads
        identity = {"name": "cell", "job": spec.name, "config": deciding, "rows": rows, "release": self.release}
        cell_id = sha256(to_json(identity | {"own_code": (code := spec.own_code(config))}))
        return Cell(id=cell_id, job=spec.name, config=values, uploads=uploads, rows=rows, own_code=code)

    def to_send(self, uploads: dict[str, Upload]) -> dict[str, str]:
        self.uploads |= {upload.key: upload for upload in uploads.values()}
        return {name: upload.key for name, upload in uploads.items()}
