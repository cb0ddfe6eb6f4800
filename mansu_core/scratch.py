"""Private temporary folders. One that a killed process left behind is found, and removed, by the next."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

#: Release 0.1.0 called a cell's folder `mansu-cell-`.
NAME = re.compile(r"mansu-(scratch|cell)-[a-z0-9_]{8}")
LOCK = ".lock"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """The kernel frees the folder's lock however its process ends."""
    for folder in abandoned_folders():
        shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="mansu-scratch-") as name, FileLock(Path(name, LOCK)):
        (files := Path(name, "files")).mkdir()
        yield files


def scratch_folder_of(owner: object) -> Path:
    """One that lasts for as long as its `owner` does."""
    weakref.finalize(owner, (stack := ExitStack()).close)
    return stack.enter_context(scratch_folder())


class Spool(Mapping[str, bytes]):
    """Files' contents, kept on disk in a temporary file that has no name, and so goes with its process."""

    def __init__(self, files: Iterable[tuple[str, bytes]] = ()) -> None:
        self._file, self._places = tempfile.TemporaryFile(), dict[str, tuple[int, int]]()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.add(files)

    def add(self, files: Iterable[tuple[str, bytes]]) -> None:
        for name, content in files:
            self._places[name] = self._file.seek(0, os.SEEK_END), self._file.write(content)

    def __getitem__(self, name: str) -> bytes:
        start, size = self._places[name]
        self._file.seek(start)
        return self._file.read(size)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def abandoned_folders() -> list[Path]:
    found = []
    for folder in Path(tempfile.gettempdir()).glob("mansu-*"):
        # An owner takes the lock before it writes, so a folder with files and a free lock has lost its owner.
        with suppress(OSError):
            if NAME.fullmatch(folder.name) and not folder.is_symlink() and set(os.listdir(folder)) - {LOCK}:
                with FileLock(folder / LOCK, blocking=False):
                    found.append(folder)
    return found
