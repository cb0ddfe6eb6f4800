"""A finished run's or cell's reports in the store, and how to find them by the start of an id."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mansu.output import REPORTS, Report
from mansu_core.checkpoint import Checkpoint
from mansu_core.errors import InputError, MansuError
from mansu_tasks.runs import RunRecord, read_runs
from mansu_tasks.store import Artifact, Store, sha256, to_json


@dataclass(frozen=True)
class Stored:
    store: Store
    report: Report
    #: The other reports. Models are left out, since the steps' results make them again.
    files: dict[str, bytes]
    #: Where the model that it started from was: a folder or a Hub id and its revision, and any copy in the store.
    model: str
    revision: str | None
    upload: str | None = None

    def result(self, step: str) -> Artifact:
        if not (found := self.store.find(next(each["key"] for each in self.report["steps"] if each["name"] == step))):
            raise MansuError(
                f"The result of the step `{step}` is missing from the store, or damaged. "
                "Run the job again, or its sweep with --verify, to compute it again."
            )
        return found

    def adapter(self, base: Checkpoint) -> dict[str, Any] | None:
        """Of `revoke`'s weights, or of those that `teach` trained."""
        return (self.report.get("teaching") or self.report)["adapter"]

    def is_base(self, base: Checkpoint) -> bool:
        return bool(base.hashes == (self.report.get("teaching") or self.report)["original_files"])

    def is_result(self, original: Checkpoint, exported: Checkpoint) -> bool:
        """Only the weights are compared, since transformers writes its own version into a taught model's config."""
        return all(exported.hashes[name] == self.report["model_files"].get(name) for name in exported.weights)


def reports_in(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in REPORTS if (folder / name).exists()}


def _run_key(run: str) -> str:
    return sha256(to_json({"name": "run", "id": run}))


def store_run(store: Store, record: RunRecord, folder: Path, model: str, base: Checkpoint) -> None:
    """A folder is noted by its full path, and a Hub model by its commit."""
    local = Path(model).is_dir()
    source = {"model": str(base.folder) if local else model, "revision": None if local else base.folder.name}
    record.update(keys=[key := _run_key(record.id)])
    store.once(key, lambda: (reports_in(folder) | {"run.json": to_json(source)}, {"name": "run", "sensitive": False}))


def find_stored(store: Store, start: str) -> Stored:
    from mansu.release_0_1 import Cell01, rebuilt_run

    runs = read_runs(store, start)
    keys = [key for key in store.names("steps") if key.startswith(start)]
    cells = {key for key in keys if (store.manifest(key) or {}).get("name") == "cell"}
    found = cells | {record.get("cell", run) for run, record in runs.items()}
    if len(found) != 1:
        raise InputError(
            f"{len(found) or 'No'} finished cells or runs have an id that starts with `{start}`. "
            "`mansu status --history` lists them."
        )
    record = runs.get(chosen := found.pop())
    if record and record.get("state") == "done" and "keys" not in record:
        return rebuilt_run(store, record)
    if not (result := store.find(chosen if record is None else _run_key(chosen))):
        raise InputError(f"{start} is not done, or its result is damaged. Run it, or its sweep, again.")
    files = {name: store.read(result, name) for name in result.checksums}
    report = json.loads(files.pop("report.json"))
    if record is not None:
        return Stored(store, report, files, **json.loads(files.pop("run.json")))
    upload, config = json.loads(files.pop("cell.json"))["uploads"].get("model"), report["config"]
    kind = Cell01 if report["mansu"] == "0.1.0" else Stored
    return kind(store, report, files, config["model"], config["revision"], upload)
