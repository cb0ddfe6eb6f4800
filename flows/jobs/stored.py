"""A finished run's or cell's reports in the store, and how to find them by the start of an id."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mansu.jobs import JOBS
from mansu.jobs.output import REPORTS
from mansu.jobs.spec import Report
from mansu_core.digests import sha256, to_json
from mansu_core.errors import InputError, MansuError
from mansu_core.models.checkpoint import Checkpoint
from mansu_core.models.opening import open_model
from mansu_core.scratch import scratch_folder
from mansu_tasks.reports.findings import outdated
from mansu_tasks.store.artifacts import Artifact, Store
from mansu_tasks.store.chains import head_after
from mansu_tasks.store.runs import RunRecord, read_runs
from mansu_tasks.store.uploads import fetch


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

    @contextmanager
    def opened_base(self) -> Iterator[Checkpoint]:
        """The model that the run started from: the user's own folder if that is unchanged, or else the store's copy."""
        with scratch_folder() as scratch:
            try:
                base = self._base_at(self.model, self.report["config"].get("tokenizer"))
            except InputError:
                if not self.upload:
                    raise
                base = self._base_at(str(fetch(self.store, self.upload, self.model, scratch)))
            yield base
            base.check_unchanged()

    def _base_at(self, model: str, tokenizer: str | None = None) -> Checkpoint:
        try:
            # The name of a folder that has gone must not be looked up on the Hub.
            base = open_model(
                os.path.abspath(model) if self.upload else model,
                self.revision,
                self.report["config"]["allow_pickle"],
                tokenizer,
            )
            if not self.is_base(base):
                raise InputError(f"The files of {model} are not those that the run started from.")
        except InputError as error:
            raise InputError(f"{error} Give the model that the run started from with --model.") from None
        return base

    def adapter(self, base: Checkpoint) -> dict[str, Any] | None:
        """Of `revoke`'s weights, or of those that `teach` trained."""
        return (self.report.get("teaching") or self.report)["adapter"]

    def is_base(self, base: Checkpoint) -> bool:
        return bool(base.hashes == (self.report.get("teaching") or self.report)["original_files"])

    def is_result(self, original: Checkpoint, exported: Checkpoint) -> bool:
        """Only the weights are compared, since transformers writes its own version into a taught model's config."""
        return all(exported.hashes[name] == self.report["model_files"].get(name) for name in exported.weights)


def as_of_today(run: Stored) -> Report:
    """Its report. A pass that no longer holds is inconclusive, and `outdated` says why."""
    report = run.report
    why, head = outdated(report), head_after(run.store, report["record"]) if "record" in report else None
    if head and head.record != report["record"]:
        why = {"reason": "a newer deletion request has followed it", "advice": f"The newest is in {head.out}."}
    return report | {"verdict": "inconclusive", "outdated": why} if why and report["verdict"] == "pass" else report


def reports_in(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in REPORTS if (folder / name).exists()}


def run_key(run: str) -> str:
    return sha256(to_json({"name": "run", "id": run}))


def store_run(
    store: Store, record: RunRecord, folder: Path, model: str, revision: str | None, base: Checkpoint
) -> None:
    """A folder is noted by its full path, and a Hub model by its commit."""
    local = Path(model).exists()
    commit = revision if base.origin else base.folder.name
    source = {"model": str(Path(model).resolve()) if local else model, "revision": None if local else commit}
    record.update(keys=[key := run_key(record.id)])
    store.once(key, lambda: (reports_in(folder) | {"run.json": to_json(source)}, {"name": "run", "sensitive": False}))


def find_stored(store: Store, start: str) -> Stored:
    from mansu.jobs.release_0_1 import Cell01, rebuilt_run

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
    if not (result := store.find(chosen if record is None else run_key(chosen))):
        raise InputError(f"{start} is not done, or its result is damaged. Run it, or its sweep, again.")
    files = {name: store.read(result, name) for name in result.checksums}
    report = json.loads(files.pop("report.json"))
    if record is not None:
        return Stored(store, report, files, **json.loads(files.pop("run.json")))
    spec, config = JOBS[report["job"]], report["config"]
    upload = json.loads(files.pop("cell.json"))["uploads"].get(spec.base)
    kind = Cell01 if report["mansu"] == "0.1.0" else Stored
    return kind(store, report, files, config[spec.base], config[spec.models[spec.base]], upload)
