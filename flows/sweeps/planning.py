"""From a sweep's file to cells that are checked, and named by the content of everything that they read."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from mansu.jobs import Config, check_inputs, store_url
from mansu.loading import flattened
from mansu.sweeps.definition import describe, read_definition
from mansu_core.checkpoint import hub_commit, open_checkpoint
from mansu_core.errors import InputError
from mansu_core.reading.sources import data_set_named
from mansu_core.revoke.settings import ROLES
from mansu_core.revoke.sources import CONFIG, PICKLED, SAFE
from mansu_core.settings import Settings
from mansu_tasks.cells import FIXED, make_table
from mansu_tasks.store import sha256, to_json
from mansu_tasks.uploads import Upload
from mansu_tasks.versions import VERSIONS

T = TypeVar("T")
FILE_KEYS = (
    "forget",
    "retain",
    "related",
    "utility",
    "holdout",
    "text",
    "circuit.graph",
    "skill",
    "memory",
    "safety",
    "checkpoints.trace",
)
FOLDER_KEYS = (
    "model",
    "reference",
    *(f"checkpoints.{role}" for role in ROLES),
)
#: The keys on which the reading and checking of the inputs depend.
READ = {*FILE_KEYS, *FOLDER_KEYS, "canaries.kind", "allow_pickle"}
READ |= {"evaluation.muse", "harness.tasks", "teach.rows", "teach.epochs"}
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
    #: A checksum of the rows, where a worker has to read some of them by name.
    rows: str | None = None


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
    table = make_table(rows, about | {"uploads": sorted(planner.uploads)})
    mixed = [axis for axis in definition.axes if table[axis].dtype == object]
    return Sweep(store_url(store or definition.store), cells, planner.uploads, table.astype(dict.fromkeys(mixed, str)))


@dataclass
class _Planner:
    """Each distinct file, model and set of inputs is read once, however many cells share it."""

    uploads: dict[str, Upload] = field(default_factory=dict)
    known: dict[tuple[Any, ...], Any] = field(default_factory=dict)
    release: str = field(default_factory=lambda: version("mansu"))

    def once(self, function: Callable[..., T], *arguments: Any) -> T:
        if (key := (function, *arguments)) not in self.known:
            self.known[key] = function(*arguments)
        return self.known[key]

    def cell(self, job: str, config: Config) -> Cell:
        values = {key: value for key, value in flattened(config.model_dump(mode="json")) if key not in ("out", "store")}
        read = to_json([value for key, value in values.items() if key in READ or key.startswith("columns.")])
        if (read,) not in self.known:
            checked = check_inputs(config)
            self.known[read,] = checked.config.model, checked.by_name()
        values["model"], rows = self.known[read,]
        for model, revision in (("model", "revision"), ("reference", "reference_revision")):
            if values.get(model) and not Path(values[model]).is_dir():
                values[revision] = self.once(hub_commit, values[model], values[revision])
        files = [key for key in FILE_KEYS if values.get(key) and not (rows and data_set_named(values[key]))]
        local = {key: self.once(Upload.of_file, Path(values[key])) for key in files}
        for key in FOLDER_KEYS:
            if values.get(key) and Path(values[key]).is_dir():
                local[key] = self.once(_folder_upload, Path(values[key]), config.allow_pickle)
        uploads = {key: upload.key for key, upload in local.items()}
        self.uploads |= {uploads[key]: upload for key, upload in local.items()}
        deciding = {key: value for key, value in values.items() if key not in FITTING}
        identity = {"name": "cell", "job": job, "config": deciding | uploads, "mansu": self.release, "steps": VERSIONS}
        return Cell(id=sha256(to_json(identity | {"rows": rows})), job=job, config=values, uploads=uploads, rows=rows)


def _folder_upload(folder: Path, allow_pickle: bool) -> Upload:
    """Only what a job reads, and not a trainer's state beside it."""
    if (folder / CONFIG).is_file() and not (folder / "config.json").is_file():
        return Upload.of_folder(folder, {}, folder / CONFIG, folder / (SAFE if (folder / SAFE).is_file() else PICKLED))
    return Upload.of_folder(
        folder, open_checkpoint(str(folder), None, allow_pickle).hashes, *folder.glob("*.index.json")
    )
