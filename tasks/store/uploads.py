"""The user's rows, files and model folders, on their way through the store to workers that share nothing else."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mansu_core.data.reading.files import read_bytes
from mansu_core.digests import sha256, to_json
from mansu_core.errors import InputError, MansuError
from mansu_core.models.checkpoint import ADAPTER, ADAPTER_PICKLED, ADAPTER_SAFE, Checkpoint, open_checkpoint
from mansu_core.models.opening import check_gguf, open_model
from mansu_tasks.store.artifacts import Artifact, Store, is_plain_path
from mansu_tasks.store.filesystem import PARTIAL, make_private_folder

#: What a single file is called in the store, so that renaming it changes no key.
SINGLE = "single-file"


@dataclass(frozen=True)
class Upload:
    files: Mapping[str, bytes | Path]
    checksums: Mapping[str, str]
    #: A temporary folder lasts as long as its checkpoint.
    opened: Checkpoint | None = None

    @classmethod
    def of_value(cls, value: object) -> "Upload":
        return cls({SINGLE: (data := to_json(value))}, {SINGLE: sha256(data)})

    @classmethod
    def of_file(cls, path: Path) -> "Upload":
        return cls({SINGLE: (data := read_bytes(path))}, {SINGLE: sha256(data)})

    @classmethod
    def of_model(
        cls, model: str, revision: str | None, as_adapter: bool, allow_pickle: bool, tokenizer: str | None
    ) -> "Upload":
        """Only what a job reads, and not a trainer's state beside it. An adapter goes merged into its base, unless the
        job takes it `as_adapter`, and a quantized model goes as it is."""
        folder, opened, known = Path(model), None, dict[str, str]()
        if folder.is_file():
            check_gguf(folder)
            return cls({SINGLE: folder}, {SINGLE: sha256(folder)})
        if as_adapter and (folder / ADAPTER).is_file():
            others = [
                folder / ADAPTER,
                folder / (ADAPTER_SAFE if (folder / ADAPTER_SAFE).is_file() else ADAPTER_PICKLED),
            ]
        else:
            if tokenizer or (folder / ADAPTER).is_file():
                opened = open_model(model, revision, allow_pickle, tokenizer)
            else:
                opened = open_checkpoint(model, None, allow_pickle, quantized=True)
            folder, known, others = opened.folder, opened.hashes, list(opened.folder.glob("*.index.json"))
        checksums = {**known, **{path.name: sha256(path) for path in others}}
        if odd := [name for name in checksums if not is_plain_path(name)]:
            raise InputError(f"The name of {folder / odd[0]} cannot go into the store. Rename or remove the file.")
        return cls({name: folder / name for name in checksums}, checksums, opened)

    @cached_property
    def key(self) -> str:
        return sha256(to_json({"name": "upload", "content": dict(self.checksums)}))

    def send(self, store: Store) -> None:
        artifact, cached = store.once(self.key, lambda: (self.files, {"name": "upload", "sensitive": True}))
        if artifact.checksums != self.checksums or not (cached or store.find(self.key)):
            store.remove(f"steps/{self.key}/manifest.json")
            raise MansuError("A model's files changed while they were copied to the store. Run the sweep again.")


def _sent(store: Store, key: str, what: str) -> Artifact:
    if not (manifest := store.manifest(key)):
        raise MansuError(f"The store's copy of {what} is missing or damaged. Run the sweep again to send it.")
    return Artifact.of(manifest)


def fetch_value(store: Store, key: str) -> Any:
    return store.read_json(_sent(store, key, "the rows"), SINGLE)


def fetch(store: Store, key: str, what: str, parent: Path) -> Path:
    """A copy of the file or folder, below `parent`. What is there already, and intact, is not fetched again."""
    artifact = _sent(store, key, what)
    for name, expected in artifact.checksums.items():
        if not _holds(target := parent / key / name, expected):
            _download(store, artifact.place(name), expected, target, what)
    return parent / key / SINGLE if SINGLE in artifact.checksums else parent / key


def _holds(path: Path, expected: str) -> bool:
    return path.is_file() and sha256(path) == expected


def _download(store: Store, place: str, expected: str, target: Path, what: str) -> None:
    make_private_folder(target.parent)
    # Inside the copy's own folder, so that whatever a killed download leaves goes when that folder does.
    with TemporaryDirectory(prefix=PARTIAL, dir=target.parent) as folder:
        (partial := Path(folder) / target.name).touch(0o600)
        with store.explained("copy from"), store.fs.open(store.path(place)) as source, partial.open("wb") as file:
            shutil.copyfileobj(source, file, 64 * 2**20)
        if sha256(partial) != expected:
            raise MansuError(f"The store's copy of {what} is damaged. Run the sweep again to send it.")
        # Another cell on this machine may be reading an intact copy that it has just finished.
        if not _holds(target, expected):
            partial.replace(target)
