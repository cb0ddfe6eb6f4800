"""From a sweep's file to cells that are checked, and named by the content of everything that they read."""

import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from mansu.config import ROW_KEYS, UnlearnConfig
from mansu.jobs import Checked, Config, check_inputs, store_url
from mansu.loading import flattened
from mansu.sweeps.definition import describe, read_definition
from mansu_core.checkpoint import hub_commit
from mansu_core.errors import InputError
from mansu_core.methods import with_defaults
from mansu_core.revoke.settings import ROLES
from mansu_core.rows import Row
from mansu_core.settings import Settings
from mansu_tasks.cells import FIXED, make_table
from mansu_tasks.store import sha256, to_json
from mansu_tasks.uploads import Upload
from mansu_tasks.versions import release

T = TypeVar("T")
#: These name files and folders that are sent as they are. `unlearn`'s rows are sent as they were read here.
FILE_KEYS = ("circuit.graph", "skill", "memory", "safety", "checkpoints.trace")
FOLDER_KEYS = ("model", "reference", *(f"checkpoints.{role}" for role in ROLES))
#: The keys on which the reading and checking of the inputs depend.
READ = {*ROW_KEYS, *FILE_KEYS, *FOLDER_KEYS, "canaries.kind", "allow_pickle", "harness.tasks", "teach.epochs"}
#: These change no result, so a sweep that ran out of memory keeps its finished cells when they are set.
FITTING = {"resources.micro_batch", "resources.checkpointing", "resources.memory_gb"}


class Cell(Settings):
    """All that a worker is told. It names files and holds nothing from them."""

    id: str
    job: str
    #: By dotted key, as the user wrote it, with a Hub model's revision resolved.
    config: dict[str, Any]
    #: For each key that names a local file or folder, its content's key in the store.
    uploads: dict[str, str]
    #: For `unlearn`, the key in the store of each part of its inputs.
    rows: dict[str, str]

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
        axes = self.table.attrs["axes"]
        rows = self.table[["cell", *axes]].to_dict("records")
        return {row["cell"]: f"{row['cell'][:10]} {describe({a: row[a] for a in axes})}".strip() for row in rows}


def plan_sweep(file: str | os.PathLike[str], store: str | os.PathLike[str] | None) -> Sweep:
    definition, planner, rows, cells = read_definition(file), _Planner(), [], {}
    if taken := set(definition.axes) & set(FIXED):
        raise InputError(f"An axis cannot be called `{min(taken)}`, which is a column of the results.")
    for labels, config in definition.cells:
        try:
            cell = planner.cell(definition.job, config)
        except InputError as error:
            raise InputError(f"In the cell {describe(labels)}: {error}" if labels else str(error)) from None
        cells[cell.id] = cell
        rows.append({"sweep": definition.name, "job": definition.job, "cell": cell.id, **labels, "state": "waiting"})
    about = {"name": definition.name, "job": definition.job, "axes": definition.axes, "ended": False}
    started = datetime.now(UTC)
    run = {"run": f"{started:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:6]}", "started": started.isoformat(timespec="seconds")}
    table = make_table(rows, about | run | {"uploads": sorted(planner.uploads)})
    mixed = [axis for axis in definition.axes if table[axis].dtype == object]
    return Sweep(store_url(store or definition.store), cells, planner.uploads, table.astype(dict.fromkeys(mixed, str)))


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

    def cell(self, job: str, config: Config) -> Cell:
        values = {key: value for key, value in flattened(config.model_dump(mode="json")) if key not in ("out", "store")}
        read = to_json([value for key, value in values.items() if key in READ or key.startswith("columns.")])
        if (read,) not in self.known:
            self.known[read,] = self.read(check_inputs(config))
        values["model"], rows, forget = self.known[read,]
        for model, revision in (("model", "revision"), ("reference", "reference_revision")):
            if values.get(model) and not Path(values[model]).is_dir():
                values[revision] = self.once(hub_commit, values[model], values[revision])
        local = {key: self.once(Upload.of_file, Path(values[key])) for key in FILE_KEYS if values.get(key)}
        for key in FOLDER_KEYS:
            if values.get(key) and Path(values[key]).is_dir():
                local[key] = self.once(Upload.of_folder, Path(values[key]), key, config.allow_pickle)
        uploads = self.to_send(local)
        deciding = {key: value for key, value in values.items() if key not in (*FITTING, *ROW_KEYS)} | uploads
        if isinstance(config, UnlearnConfig):
            train = with_defaults(config.train, config.method, config.chosen_floor, forget)
            deciding |= dict(flattened({"train": train, "floor": config.chosen_floor}))
        identity = {"name": "cell", "job": job, "config": deciding, "rows": rows, "release": self.release}
        return Cell(id=sha256(to_json(identity)), job=job, config=values, uploads=uploads, rows=rows)

    def read(self, checked: Checked) -> tuple[str | None, dict[str, str], list[Row]]:
        """The model, the keys of the inputs' parts, and the forget rows."""
        if not isinstance(checked.config, UnlearnConfig):
            return checked.config.model, {}, []
        parts = {name: Upload.of_value(value) for name, value in checked.inputs.parts().items()}
        return checked.config.model, self.to_send(parts), checked.inputs.rows["forget"]

    def to_send(self, uploads: dict[str, Upload]) -> dict[str, str]:
        self.uploads |= {upload.key: upload for upload in uploads.values()}
        return {name: upload.key for name, upload in uploads.items()}
