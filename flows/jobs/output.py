"""The output folder, on a disk or in a bucket.

One run at a time holds it. The run fills a hidden folder, and when it is done it replaces an earlier run's reports
and those model folders that it has written again. It deletes nothing else.
"""

import json
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath

from mansu.jobs import JOBS
from mansu.jobs.spec import Report
from mansu_core.errors import InputError, MansuError
from mansu_core.models.checkpoint import LOADED, matches
from mansu_core.scratch import scratch_folder
from mansu_tasks.store.artifacts import CONTENTS
from mansu_tasks.store.filesystem import LITTER, FileSystem, StoreError, make_private_folder
from mansu_tasks.store.leases import LEASE, lease, read_record

MODELS = {name for spec in JOBS.values() for name in spec.folders}
FOLDERS = tuple({name.partition("/")[0] for name in MODELS})
REPORTS = ("metrics.parquet", "report.html", "report.json", *{name for spec in JOBS.values() for name in spec.reports})
#: Once it is there, it is never removed, or replaced by another.
RECORD = "record.json"
STAGING = ".mansu-partial-"


def files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def write_report(folder: Path, report: Report) -> None:
    (folder / "report.json").write_text(json.dumps(report, indent=1, allow_nan=False))


def _part(name: str) -> str:
    """What a file is replaced together with: the other reports, or the rest of its model's folder."""
    return "report.json" if name in REPORTS else next((m for m in MODELS if name.startswith(f"{m}/")), name)


class Output:
    def __init__(self, out: str, job: str, store: str, inputs: Mapping[str, str | None]) -> None:
        """It refuses a folder that the run could not use. `inputs` are paths, by their keys."""
        if re.match(r"\w\w+:/[^/]", out):
            raise InputError(f"The output folder {out} looks like a URL that has lost a slash. Give a URL as text.")
        self.files, self.job = FileSystem(out, what="output folder"), job
        #: As a result gives it.
        self.location: Path | str = out.rstrip("/")
        if self.files.local:
            self.location = Path(self.files.root if "://" in out else out)
        self.root, self.store = PurePath(self.files.address), PurePath(FileSystem(store).address)
        for key, location in inputs.items():
            if location and Path(location).exists() and Path(location).resolve().is_relative_to(self.root):
                raise InputError(f"`{key}` is inside the output folder {out}, where it could be overwritten.")
        if self.store == self.root or any(self.store.is_relative_to(self.root / name) for name in FOLDERS + REPORTS):
            raise InputError(f"The store cannot be at {store}, where the results go.")
        if any(self.root.is_relative_to(self.store / name) for name in CONTENTS):
            raise InputError(f"The output folder {out} is inside the store. Choose another.")
        if self.files.local and Path(self.root).is_file():
            raise InputError(f"The output folder {out} is a file.")
        try:
            self._check_contents(FileSystem(out, False, self.files.what))
        except StoreError as error:
            raise InputError(str(error)) from None

    def _check_contents(self, files: FileSystem) -> None:
        present, (earlier, jobs) = self._present(files), self._earlier(files)
        if others := present - earlier:
            raise InputError(
                f"The output folder {self.location} holds other files, such as {min(others)}. "
                "Choose an empty or new folder."
            )
        if RECORD in present and self.job != "forget":
            raise InputError(f"The output folder {self.location} holds a deletion's record. Choose another folder.")
        if jobs - {self.job} and present - set(REPORTS):
            raise InputError(
                f"The output folder {self.location} holds a model from `{min(jobs - {self.job})}`, and this "
                f"`{self.job}` would replace that model's report. Choose another folder."
            )

    def _present(self, files: FileSystem) -> set[str]:
        """The files in the folders that a run writes, and whatever else stands beside those."""
        found: set[str] = set()
        for name in files.names(""):
            if name in FOLDERS and _is_real_folder(files, files.path(name)):
                found |= {f"{name}/{inside}" for inside in files.listing(name)}
            elif not (name.startswith(STAGING) or self.store.is_relative_to(self.root / name)):
                found.add(name)
        return {name for name in found if name.rpartition("/")[2] not in LITTER}

    def _earlier(self, files: FileSystem) -> tuple[set[str], set[str]]:
        """What earlier runs wrote, and their jobs. One that was killed while it moved in has left a note."""
        names: set[str] = set()
        jobs: set[str] = set()
        notes = [name for name in files.names("") if name.startswith(f"{STAGING}files")]
        for report in (read_record(files, name) or {} for name in ("report.json", *notes)):
            with suppress(KeyError, TypeError):
                if report["mansu"]:
                    names |= {*report["files"], *report.get("earlier_files", ()), "report.html", "report.json"}
                    jobs.add(report["job"])
        return names, jobs

    @contextmanager
    def staging(self, room: int = 0) -> Iterator[Path]:
        """Holds the output folder, and yields a private folder with `room` bytes for the results to be written to."""
        with ExitStack() as stack:
            try:
                if not stack.enter_context(lease(self.files, f"{STAGING}{LEASE}")):
                    raise InputError(
                        f"Another run is writing to {self.location}. Wait for it, or choose another folder."
                    )
                self._check_contents(self.files)
                folder = stack.enter_context(self._hidden_folder() if self.files.local else scratch_folder())
            except (StoreError, OSError) as error:
                raise InputError(str(error)) from None
            if (free := shutil.disk_usage(folder).free) < room:
                raise InputError(
                    f"The model needs {room / 1e6:,.0f} MB, and the disk of {folder.parent} has {free / 1e6:,.0f} MB "
                    "free. Make room, or choose another output folder."
                )
            yield folder

    @contextmanager
    def _hidden_folder(self) -> Iterator[Path]:
        """Inside the output folder, so that its files need only be renamed. Any other is a killed run's."""
        for abandoned in Path(self.root).glob(f"{STAGING}*/"):
            shutil.rmtree(abandoned)
        make_private_folder(folder := Path(self.root, f"{STAGING}run-{uuid.uuid4().hex}"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(self, folder: Path, report: Report) -> Report:
        """Moves the results in from `folder`, with `report` as report.json, and returns that report."""
        files, new = self.files, [name for name in files_in(folder) if name != "report.json"]
        parts, present, earlier = {"report.json", *map(_part, new)}, self._present(files), self._earlier(files)[0]
        for name in sorted(present - earlier):
            loaded = _part(name) in parts and matches(name.removeprefix(f"{_part(name)}/"), LOADED)
            if loaded or any(PurePath(each).is_relative_to(name) for each in (*new, "report.json")):
                raise MansuError(
                    f"{name} was put in {self.location} during the run, where the results go, so nothing there was "
                    f"replaced. `mansu export {report['run']} --out DIR` writes the results elsewhere."
                )
        if RECORD in present and RECORD in new and files.get(RECORD) != (folder / RECORD).read_bytes():
            raise InputError(f"{self.location} holds the record of another request. Give each a folder of its own.")
        replaced = {name for name in present & earlier if _part(name) in parts} - {RECORD}
        kept = sorted(present & earlier - replaced)
        report = report | {"files": [name for name in new if name != "report.html"], "earlier_files": kept}
        write_report(folder, report)
        note = {"mansu": True, "job": self.job, "files": [*new, *(present & earlier)]}
        files.write(f"{STAGING}files-{uuid.uuid4().hex}", json.dumps(note).encode())
        # report.json goes first and comes last, so that it never describes files that are not there.
        files.remove(*sorted(replaced, key=lambda name: name != "report.json"))
        for name in (*new, "report.json"):
            self._move_in(folder / name, name)
        for name in files.names(""):
            if name.startswith(STAGING) and not name.startswith((f"{STAGING}{LEASE}", folder.name)):
                files.remove(name)
        return report

    def _move_in(self, path: Path, name: str) -> None:
        if not self.files.local:
            return self.files.write(name, path)
        path.chmod(0o600)
        make_private_folder((target := Path(self.files.path(name))).parent)
        path.replace(target)


def _is_real_folder(files: FileSystem, path: str) -> bool:
    """Writing through a link would overwrite files somewhere else."""
    with files.explained("read"):
        return bool(files.fs.isdir(path)) and not (files.local and Path(path).is_symlink())
