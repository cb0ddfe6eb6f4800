"""Named files under one root, on any fsspec file system. Every failure becomes one message."""

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

import fsspec

from mansu_core.errors import InputError, MansuError

T = TypeVar("T")
#: botocore backs off to 20 s between attempts, so this outlasts an outage of a minute or two.
PATIENT_S3 = {"retries": {"mode": "standard", "max_attempts": 25}, "connect_timeout": 10}
HASTY_S3 = {"retries": {"mode": "standard", "max_attempts": 1}, "connect_timeout": 4, "read_timeout": 4}
PARTIAL = ".partial-"
#: What a file manager or a file system leaves in a folder that its user takes for empty.
LITTER = (".DS_Store", "Thumbs.db", "lost+found")
#: The waits before each try of a conditional write, while S3 answers that another is under way.
CONFLICT_WAITS = (0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)
#: A read that takes longer, in seconds, is taken to have waited for the store.
SLOW_READ = 3
#: What a bucket's policy must allow for each action.
PERMISSIONS = {
    "read": "s3:GetObject and s3:ListBucket. Without s3:ListBucket, S3 refuses to say that a file is missing",
    "copy from": "s3:GetObject",
    "write to": "s3:PutObject",
    "delete from": "s3:DeleteObject",
    "remove old versions from": "s3:ListBucketVersions and s3:DeleteObjectVersion",
}


class StoreError(MansuError):
    """The store could not be read or written."""


def _s3_code(error: OSError) -> str | None:
    code: str | None = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return code


def for_each(function: Callable[[str], T], names: Iterable[str]) -> dict[str, T]:
    """Several at a time, since each is mostly a wait for the store."""
    names = list(dict.fromkeys(names))
    with ThreadPoolExecutor(16) as pool:
        return dict(zip(names, pool.map(function, names), strict=True))


def make_private_folder(folder: Path) -> None:
    """`mkdir` would give its missing parents the default mode."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class FileSystem:
    """What it creates on a local disk is its owner's alone."""

    def __init__(self, url: str, patient: bool = True, what: str = "store") -> None:
        if "://" in url and ("@" in urlsplit(url).netloc or urlsplit(url).query):
            raise InputError(f"The {what}'s URL must not hold credentials or options: set them in the environment.")
        self.url, self.what = url, what
        s3 = {"config_kwargs": PATIENT_S3 if patient else HASTY_S3} if url.startswith("s3://") else {}
        # Job templates render a variable that is not set as empty, which botocore would take for a value.
        for name in [name for name, value in os.environ.items() if name.startswith("AWS_") and not value]:
            os.environ.pop(name, None)
        try:
            # A cached listing would hide what another process has written since.
            self.fs, self.root = fsspec.url_to_fs(url, use_listings_cache=False, **s3)
        except (ValueError, ImportError) as error:
            raise InputError(f"Cannot open the {what} {url}: {error}.") from None
        if s3 and not patient:
            self.fs.retries = 1
        self.local = "file" in self.fs.protocol
        # s3fs reads a large file in parallel parts, and does not ask again for a part that is cut short.
        self._whole = {"max_concurrency": 1} if s3 else {}
        #: When a read last failed or had to wait. No heartbeat may have reached the store before then.
        self.last_away = 0.0

    @property
    def address(self) -> str:
        """The root, spelled the same however it was given."""
        return os.path.realpath(self.root) if self.local else str(self.fs.unstrip_protocol(self.root.rstrip("/")))

    def path(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}"

    @contextmanager
    def explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, OSError) and not type(error).__module__.startswith(("botocore", "aio")):
                raise
            self.last_away = time.time()
            cause = str(error).rstrip(".") or type(error).__name__
            if isinstance(error, PermissionError) and not self.local:
                cause += f". Check the AWS credentials, and that they allow {PERMISSIONS.get(action, 'this')}"
            raise StoreError(f"Cannot {action} the {self.what} {self.url}: {cause}.") from None

    def get(self, name: str) -> bytes | None:
        """None if there is no such file."""
        asked = time.time()
        with self.explained("read"):
            try:
                # A local file exists, empty, for an instant before its creator's bytes land.
                for _ in range(10):
                    if data := self.fs.cat_file(self.path(name), **self._whole):
                        break
                    time.sleep(0.05)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
                if _s3_code(error) == "NoSuchBucket":
                    raise
                return None
            finally:
                if time.time() - asked > SLOW_READ:
                    self.last_away = time.time()
        return bytes(data)

    def download(self, name: str) -> IO[bytes]:
        """A temporary copy, for a file too large to hold. It is empty if there is no such file."""
        with self.explained("read"):
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            with suppress(FileNotFoundError), self.fs.open(self.path(name)) as file:
                shutil.copyfileobj(file, copy, 2**24)
        return copy

    def names(self, folder: str) -> list[str]:
        """Of the files and folders directly in `folder`."""
        start = self.path(folder).rstrip("/")
        with self.explained("read"):
            try:
                found = [path.rstrip("/") for path in self.fs.ls(start, detail=False)]
            except FileNotFoundError as error:
                if _s3_code(error) == "NoSuchBucket":
                    raise
                return []
        return [path.rpartition("/")[2] for path in found if path != start]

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
                make_private_folder(partial.parent)
                partial.touch(0o600)
                shutil.copyfile(content, partial) if isinstance(content, Path) else partial.write_bytes(content)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def create(self, name: str, data: bytes) -> bool:
        """Write only if there is no such file. False if there is one."""
        path = self.path(name)
        with self.explained("write to"):
            if self.local:
                make_private_folder(Path(path).parent)
            for wait in CONFLICT_WAITS:
                time.sleep(wait)
                try:
                    with open(path, "xb", opener=open_privately) if self.local else self.fs.open(path, "xb") as file:
                        file.write(data)
                    return True
                except FileExistsError:
                    return False
                except OSError as error:
                    # s3fs makes a FileExistsError of a lost race only with some servers.
                    if _s3_code(error) == "PreconditionFailed":
                        return False
                    if self.local:
                        Path(path).unlink(missing_ok=True)
                    if _s3_code(error) not in ("ConditionalRequestConflict", "OperationAborted", "409"):
                        raise
            raise OSError("it kept answering that another write was under way (409)")

    def remove(self, *names: str) -> None:
        with self.explained("delete from"):
            for name in names:
                with suppress(FileNotFoundError):
                    self.fs.rm_file(self.path(name))

    def erase_versions(self, unwanted: Callable[[str], bool]) -> None:
        """A bucket with versioning keeps what is deleted. This removes every version of the `unwanted` names."""
        if "s3" not in self.fs.protocol:
            return
        bucket, _, prefix = self.path("").partition("/")
        found: list[tuple[str, str]] = []
        marker: dict[str, str] = {}
        with self.explained("remove old versions from"):
            while True:
                page = self.fs.call_s3("list_object_versions", Bucket=bucket, Prefix=prefix, **marker)
                versions = (*page.get("Versions", ()), *page.get("DeleteMarkers", ()))
                found += [(each["Key"], each["VersionId"]) for each in versions]
                if not page.get("IsTruncated"):
                    break
                marker = {"KeyMarker": page["NextKeyMarker"], "VersionIdMarker": page["NextVersionIdMarker"]}
            for key, version in found:
                if unwanted(key.removeprefix(prefix)):
                    self.fs.call_s3("delete_object", Bucket=bucket, Key=key, VersionId=version)
