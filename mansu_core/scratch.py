"""Private temporary folders. One that a killed process left behind is found, and removed, by the next."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


def abandoned_folders() -> list[Path]:
    found = []
    for folder in Path(tempfile.gettempdir()).glob("mansu-*"):
        # An owner takes the lock before it writes, so a folder with files and a free lock has lost its owner.
        with suppress(OSError):
            if NAME.fullmatch(folder.name) and not folder.is_symlink() and set(os.listdir(folder)) - {LOCK}:
                with FileLock(folder / LOCK, blocking=False):
                    found.append(folder)
    return found
