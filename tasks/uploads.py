"""The user's files and model folders, on their way through the store to workers that share nothing else."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mansu_core.errors import InputError, MansuError
from mansu_tasks.store import Artifact, Store, checksum, is_plain, sha256, to_json

#: What a single file is called in the store, so that renaming it changes no key.
SINGLE = "single-file"


@dataclass(frozen=True)
class Upload:
    files: Mapping[str, Path]
    checksums: Mapping[str, str]

    @classmethod
    def of_file(cls, path: Path) -> "Upload":
        try:
            return cls({SINGLE: path}, {SINGLE: checksum(path)})
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None

    @classmethod
    def of_folder(cls, folder: Path, known: Mapping[str, str], *others: Path) -> "Upload":
        """`known` has the checksums of files that were hashed already."""
        checksums = {**known, **{path.name: checksum(path) for path in others}}
        if odd := [name for name in checksums if not is_plain(name)]:
            raise InputError(f"The name of {folder / odd[0]} cannot go into the store. Rename or remove the file.")
        return cls({name: folder / name for name in checksums}, checksums)

    @property
    def key(self) -> str:
        return sha256(to_json({"name": "upload", "content": dict(self.checksums)}))

    def send(self, store: Store) -> None:
        artifact, cached = store.once(self.key, lambda: (self.files, {"name": "upload", "sensitive": True}))
        if artifact.checksums != self.checksums or not (cached or store.find(self.key)):
            store.remove(f"steps/{self.key}/manifest.json")
            raise MansuError(f"{next(iter(self.files.values()))} changed while it was copied. Run the sweep again.")


def cache_folder() -> Path:
    return Path(os.environ.get("MANSU_CACHE") or "~/.mansu/cache").expanduser()


def fetch(store: Store, key: str, original: Path, scratch: Path) -> Path:
    """`original` if this machine has the same content there, and otherwise a copy below `scratch`."""
    if not (manifest := store.manifest(key)):
        raise MansuError(f"{original} is missing from the store, or damaged. Run the sweep again to send it.")
    artifact = Artifact.of(manifest)
    single = SINGLE in artifact.checksums
    places = {name: original if single else original / name for name in artifact.checksums}
    if all(_holds(place, artifact.checksums[name]) for name, place in places.items()):
        return original
    folder = scratch / key
    folder.mkdir(parents=True, exist_ok=True)
    # A file's suffix says how it is read.
    copy = folder / (SINGLE + original.suffix) if single else folder
    for name, expected in artifact.checksums.items():
        if not _holds(target := copy if single else copy / name, expected):
            _download(store, artifact.place(name), expected, target, original)
    return copy


def _holds(path: Path, expected: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK) and checksum(path) == expected


def _download(store: Store, place: str, expected: str, target: Path, original: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent.parent) as folder:
        partial = Path(folder) / target.name
        with store.explained("copy from"), store.fs.open(store.path(place)) as source, partial.open("wb") as file:
            shutil.copyfileobj(source, file, 64 * 2**20)
        if checksum(partial) != expected:
            raise MansuError(f"{original} is damaged in the store. Run the sweep again to send it.")
        # Another cell on this machine may be reading an intact copy that it has just finished.
        if not _holds(target, expected):
            partial.replace(target)
