"""The artifact store: what is done, on any fsspec file system. docs/store.md describes the format."""

import hashlib
import json
import re
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

import fsspec

from mansu_core.errors import InputError, MansuError

FORMAT = 1
_PLAIN_NAME = re.compile(r"\w[\w.-]*")


def to_json(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Artifact:
    """A small reference to one step's finished files."""

    key: str
    attempt: str
    checksums: dict[str, str]

    @property
    def digest(self) -> str:
        """What the files hold, whichever attempt wrote them. Later steps' keys are made from this."""
        return sha256(to_json(self.checksums))


class Store:
    def __init__(self, url: str) -> None:
        if "://" in url and ("@" in urlsplit(url).netloc or urlsplit(url).query):
            raise InputError("The store's URL must not hold credentials or options: set them in the environment.")
        self.url = url
        try:
            # A cached listing would hide what another process has written since.
            self.fs, self.root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ValueError, ImportError) as error:
            raise InputError(f"Cannot open the store {url}: {error}.") from None

    def initialise(self) -> None:
        """Create the store, or check that an existing one has a format that this release reads."""
        try:
            self._create("store.json", to_json({"format": FORMAT}))
            found = json.loads(self._read_settled("store.json"))["format"]
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"Cannot open the store {self.url}: {error}.") from None
        if found != FORMAT:
            raise InputError(f"The store {self.url} has format {found} and this mansu reads {FORMAT}. Upgrade mansu.")

    def find(self, key: str) -> Artifact | None:
        """The finished result for `key`, if there is one and every file of it is intact."""
        try:
            manifest = json.loads(self._read_settled(f"steps/{key}/manifest.json"))
            artifact = Artifact(key, manifest["attempt"], dict(manifest["checksums"]))
            names = [artifact.attempt, *artifact.checksums]
            if (manifest["key"], manifest["digest"]) != (key, artifact.digest):
                return None
            if not all(_PLAIN_NAME.fullmatch(name) for name in names):
                return None
            for name, checksum in artifact.checksums.items():
                with self.fs.open(self._path(f"steps/{key}/{artifact.attempt}/{name}"), "rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                        return None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        return artifact

    def put(self, key: str, files: Mapping[str, bytes], about: Mapping[str, Any]) -> Artifact:
        """Payload first and the manifest last, exclusively: the first writer wins and a loser adopts its result."""
        artifact = Artifact(key, uuid.uuid4().hex, {name: sha256(data) for name, data in files.items()})
        attempt, manifest = f"steps/{key}/{artifact.attempt}", f"steps/{key}/manifest.json"
        described = {**about, **vars(artifact), "digest": artifact.digest, "format": FORMAT, "created": now()}
        try:
            for name, data in files.items():
                self.write(f"{attempt}/{name}", data)
            if self._create(manifest, to_json(described)):
                return artifact
            if winner := self.find(key):
                self.fs.rm(self._path(attempt), recursive=True)
                return winner
            self.write(manifest, to_json(described))  # What stood there is damaged.
            return artifact
        except OSError as error:
            with suppress(OSError):
                self.fs.rm(self._path(attempt), recursive=True)
            raise MansuError(f"Cannot write to the store {self.url}: {error}.") from None

    def read(self, artifact: Artifact, name: str) -> bytes:
        data: bytes = self.fs.cat_file(self._path(f"steps/{artifact.key}/{artifact.attempt}/{name}"))
        if sha256(data) != artifact.checksums[name]:
            raise MansuError(f"{name} was damaged in the store during the run. Run it again to recompute it.")
        return data

    def read_json(self, artifact: Artifact, name: str) -> Any:
        return json.loads(self.read(artifact, name))

    def write(self, name: str, data: bytes, mode: str = "wb") -> None:
        path = self._path(name)
        # Object stores have no folders, and there this call would create a mistyped bucket.
        if "file" in self.fs.protocol:
            self.fs.makedirs(path.rsplit("/", 1)[0], exist_ok=True)
        with self.fs.open(path, mode) as file:
            file.write(data)

    def _create(self, name: str, data: bytes) -> bool:
        try:
            self.write(name, data, "xb")
        except OSError:
            # S3 servers do not agree on the error for a lost race, so ask whether someone won it.
            if not self.fs.exists(self._path(name)):
                raise
            return False
        return True

    def _read_settled(self, name: str) -> bytes:
        """A local file exists, empty, for an instant before its creator's bytes land."""
        for _ in range(10):
            if data := self.fs.cat_file(self._path(name)):
                break
            time.sleep(0.05)
        return bytes(data)

    def _path(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}"
