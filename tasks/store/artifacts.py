"""The artifact store: what is done, on any fsspec file system. docs/store.md describes the format."""

import json
import os
import re
import time
import uuid
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

from mansu_core.digests import sha256, to_json
from mansu_core.errors import InputError, MansuError
from mansu_core.progress import stop_if_cancelled
from mansu_tasks.store.filesystem import LITTER, FileSystem, StoreError
from mansu_tasks.store.leases import LEASE, lease, now

FORMAT = 1
CONTENTS = ("store.json", "steps", "runs", "cells", "sweeps", "history", "chains")
#: A result's files, and what its manifest says about them.
Made = tuple[Mapping[str, bytes | Path], Mapping[str, Any]]


def is_plain(name: str) -> bool:
    """Whether a name read from the store or a user can be put in a path without leading out of its folder."""
    return bool(re.fullmatch(r"\w[\w.-]*", name))


def is_plain_path(name: str) -> bool:
    return all(map(is_plain, name.split("/")))


@dataclass(frozen=True)
class Artifact:
    """A small reference to one step's finished files."""

    key: str
    attempt: str
    checksums: dict[str, str]

    @classmethod
    def of(cls, manifest: Mapping[str, Any]) -> "Artifact":
        return cls(manifest["key"], manifest["attempt"], dict(manifest["checksums"]))

    def place(self, name: str) -> str:
        return f"steps/{self.key}/{self.attempt}/{name}"

    @property
    def digest(self) -> str:
        """What the files hold, whichever attempt wrote them. Later steps' keys are made from this."""
        return sha256(to_json(self.checksums))


class Store(FileSystem):
    #: Enters every step's key. An encrypted store's is secret, so that no guess at a record can be checked against one.
    salt = ""

    def __init__(self, url: str, patient: bool = True) -> None:
        super().__init__(url, patient)
        self._staged: dict[str, bytes] = {}

    def initialise(self, create: bool = True) -> Self:
        """Create the store, or check that an existing one has a format that this release reads."""
        quick = FileSystem(self.url, patient=False)
        try:
            if create and quick.get("store.json") is None:
                self.check_vacant(quick.names(""))
                # The server has answered. One that has just started can be slow over its first conditional write.
                self.create("store.json", to_json({"format": FORMAT}))
            self.check_format(quick.get("store.json"))
        except StoreError as error:
            raise InputError(str(error)) from None
        if self.local:
            self._close_to_others()
        return self

    def check_vacant(self, names: Collection[str]) -> None:
        """Another process may have made the store just now, and begun to fill it."""
        if "store.json" not in names and (others := set(names) - set(LITTER)):
            raise InputError(
                f"{self.url} is not a store, and holds other things, such as {min(others)}. "
                "Give the store a new or empty folder."
            )

    def _close_to_others(self) -> None:
        """The root is left as it is if the user keeps other things there. One who may only read changes nothing."""
        with suppress(OSError):
            own = set(os.listdir(self.root)) <= {*CONTENTS, *LITTER}
            for path in (Path(self.path(name)) for name in (*CONTENTS, *[""] * own)):
                if path.exists() and (mode := path.stat().st_mode) & 0o077:
                    path.chmod(mode & ~0o077)

    def check_format(self, described: bytes | None) -> None:
        if described is None:
            raise InputError(f"There is no store at {self.url}.")
        try:
            found = json.loads(described)["format"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"Cannot open the store {self.url}: its store.json is damaged.") from None
        if found != FORMAT:
            raise InputError(f"The store {self.url} has format {found} and this mansu reads {FORMAT}. Upgrade mansu.")

    def size(self) -> int:
        """In bytes."""
        return sum(sum(self.listing(folder).values()) for folder in CONTENTS[1:])

    def manifest(self, key: str) -> dict[str, Any] | None:
        """The manifest of `key`, if it is intact and names nothing outside its own folder."""
        try:
            manifest = json.loads((is_plain(key) and self.get(f"steps/{key}/manifest.json")) or "")
            artifact = Artifact.of(manifest)
            sound = (artifact.key, artifact.digest) == (key, manifest["digest"])
            inside = is_plain(artifact.attempt) and all(map(is_plain_path, artifact.checksums))
            return dict(manifest) if sound and inside else None
        except (ValueError, KeyError, TypeError):
            return None

    def find(self, key: str) -> Artifact | None:
        """The finished result for `key`, if there is one and every file of it is intact."""
        if not (manifest := self.manifest(key)):
            return None
        artifact = Artifact.of(manifest)
        return artifact if all(self._intact(artifact, name) for name in artifact.checksums) else None

    def once(self, key: str, make: Callable[[], Made]) -> tuple[Artifact, bool]:
        """The result for `key`, and whether it was there already. While another process makes it, this one waits."""
        while not (found := self.find(key)):
            stop_if_cancelled()
            with lease(self, f"steps/{key}/{LEASE}") as held:
                if held and not self.find(key):
                    return self.put(key, *make()), False
            time.sleep(0 if held else 1)
        return found, True

    def put(self, key: str, files: Mapping[str, bytes | Path], about: Mapping[str, Any]) -> Artifact:
        """Payload first and the manifest last, exclusively: the first writer wins and a loser adopts its result."""
        artifact = Artifact(key, uuid.uuid4().hex, {name: sha256(content) for name, content in files.items()})
        manifest, payload = f"steps/{key}/manifest.json", [artifact.place(name) for name in files]
        described = {**about, **vars(artifact), "digest": artifact.digest, "format": FORMAT, "created": now()}
        try:
            for place, content in zip(payload, files.values(), strict=True):
                self.write(place, content)
            if self.create(manifest, to_json(described)):
                return artifact
            if not (winner := self.find(key)):
                self.write(manifest, to_json(described))  # What stood there is damaged.
                return artifact
        except StoreError:
            with suppress(StoreError):
                FileSystem(self.url, patient=False).remove(*payload)
            raise
        # The winner is this very attempt if its request was repeated after the reply was lost.
        if winner != artifact:
            self.remove(*payload)
        return winner

    def stage(self, name: str, value: object) -> Artifact:
        """A reference to the user's data, which steps read like any result. The data stays in this process's memory."""
        digest = sha256(data := to_json(value))
        self._staged[digest] = data
        return Artifact(digest, "", {f"{name}.json": digest})

    def read(self, artifact: Artifact, name: str) -> bytes:
        data = self._staged.get(artifact.checksums[name]) or self.get(artifact.place(name))
        if data is None or sha256(data) != artifact.checksums[name]:
            raise MansuError(f"{name} was damaged in the store during the run. Run it again to recompute it.")
        return data

    def read_json(self, artifact: Artifact, name: str) -> Any:
        return json.loads(self.read(artifact, name))

    def _intact(self, artifact: Artifact, name: str) -> bool:
        with self.explained("read"), suppress(FileNotFoundError), self.fs.open(self.path(artifact.place(name))) as file:
            return sha256(file) == artifact.checksums[name]
        return False


class NotComputedError(Exception):
    """The flow needs a result that is not in the store, so the walk ends here."""


class _Unknown(dict[str, str]):
    def __missing__(self, name: str) -> NoReturn:
        raise NotComputedError


class DryStore(Store):
    """A view through which a flow can be walked without computing or writing anything."""

    def once(self, key: str, make: Callable[[], Made]) -> tuple[Artifact, bool]:
        found = self.find(key)
        return found or Artifact(key, "", _Unknown()), bool(found)
