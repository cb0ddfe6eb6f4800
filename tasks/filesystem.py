"""Named files under one root, on any fsspec file system. Every failure becomes one message."""

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import fsspec

from mansu_core.errors import InputError, MansuError

#: botocore backs off to 20 s between attempts, so this outlasts an outage of a minute or two.
PATIENT_S3 = {"retries": {"mode": "standard", "max_attempts": 25}, "connect_timeout": 10}
HASTY_S3 = {"retries": {"mode": "standard", "max_attempts": 1}, "connect_timeout": 4, "read_timeout": 4}
PARTIAL = ".partial-"


class StoreError(MansuError):
    """The store could not be read or written."""


def _s3_code(error: OSError) -> str | None:
    code: str | None = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return code


class FileSystem:
    def __init__(self, url: str, patient: bool = True) -> None:
        if "://" in url and ("@" in urlsplit(url).netloc or urlsplit(url).query):
            raise InputError("The store's URL must not hold credentials or options: set them in the environment.")
        self.url = url
        s3 = {"config_kwargs": PATIENT_S3 if patient else HASTY_S3} if url.startswith("s3://") else {}
        try:
            # A cached listing would hide what another process has written since.
            self.fs, self.root = fsspec.url_to_fs(url, use_listings_cache=False, **s3)
        except (ValueError, ImportError) as error:
            raise InputError(f"Cannot open the store {url}: {error}.") from None
        if s3 and not patient:
            self.fs.retries = 1
        self.local = "file" in self.fs.protocol

    def path(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}"

    @contextmanager
    def explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, OSError) and not type(error).__module__.startswith(("botocore", "aio")):
                raise
            cause = str(error).rstrip(".") or type(error).__name__
            if isinstance(error, PermissionError) and not self.local:
                cause += ". Check the AWS credentials"
            raise StoreError(f"Cannot {action} the store {self.url}: {cause}.") from None

    def get(self, name: str) -> bytes | None:
        """None if there is no such file."""
        with self.explained("read"):
            try:
                # A local file exists, empty, for an instant before its creator's bytes land.
                for _ in range(10):
                    if data := self.fs.cat_file(self.path(name)):
                        break
                    time.sleep(0.05)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
                if _s3_code(error) == "NoSuchBucket":
                    raise
                return None
        return bytes(data)

    def download(self, name: str) -> IO[bytes]:
        """A temporary copy, for a file too large to hold. It is empty if there is no such file."""
        with self.explained("read"):
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            with suppress(FileNotFoundError), self.fs.open(self.path(name)) as file:
                shutil.copyfileobj(file, copy, 2**24)
        return copy

    def listing(self, folder: str) -> dict[str, int]:
        """The size of every file below `folder`, by its name from there."""
        start = self.path(folder)
        with self.explained("read"):
            found: dict[str, Any] = self.fs.find(start, detail=True)
        return {path.removeprefix(f"{start}/"): about["size"] for path, about in found.items() if path != start}

    def write(self, name: str, content: bytes | Path) -> None:
        """A reader sees the old content or the new, and never a part."""
        path = self.path(name)
        with self.explained("write to"):
            if not self.local:
                self.fs.put_file(str(content), path) if isinstance(content, Path) else self.fs.pipe_file(path, content)
                return
            partial = Path(f"{path}{PARTIAL}{uuid.uuid4().hex}")
            try:
                partial.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(content, partial) if isinstance(content, Path) else partial.write_bytes(content)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def create(self, name: str, data: bytes) -> bool:
        """Write only if there is no such file. False if there is one."""
        path = self.path(name)
        with self.explained("write to"):
            if self.local:
                os.makedirs(os.path.dirname(path), exist_ok=True)
            try:
                with self.fs.open(path, "xb") as file:
                    file.write(data)
            except FileExistsError:
                return False
            except OSError as error:
                # s3fs makes a FileExistsError of a lost race only with some servers.
                if _s3_code(error) in ("PreconditionFailed", "ConditionalRequestConflict"):
                    return False
                if self.local:
                    Path(path).unlink(missing_ok=True)
                raise
        return True

    def remove(self, *names: str) -> None:
        with self.explained("write to"):
            for name in names:
                with suppress(FileNotFoundError):
                    self.fs.rm_file(self.path(name))
