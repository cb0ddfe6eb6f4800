"""A running step's latest snapshot, in the store, so that any worker can go on from it."""

import io
import json
import os
import time
import zipfile
from collections.abc import Callable

from mansu_core.progress import Snapshot
from mansu_tasks.filesystem import FileSystem

NAME = "snapshot.zip"


class StoredSnapshots:
    def __init__(self, files: FileSystem, key: str) -> None:
        self.files, self.name, self.taken = files, f"steps/{key}/{NAME}", time.monotonic()

    def last(self) -> Snapshot | None:
        """None if it is damaged, which the archive's own checksums show."""
        try:
            with zipfile.ZipFile(io.BytesIO(self.files.get(self.name) or b"")) as archive:
                values, names = json.loads(archive.read("values.json"))
                return Snapshot(values, {name: archive.read(f"{name}.safetensors") for name in names})
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, NotImplementedError, RuntimeError):
            return None

    def offer(self, take: Callable[[], Snapshot]) -> None:
        if time.monotonic() - self.taken < float(os.environ.get("MANSU_CHECKPOINT_SECONDS", "120")):
            return
        snapshot, data = take(), io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            archive.writestr("values.json", json.dumps([snapshot.values, list(snapshot.parts)]))
            for name, part in snapshot.parts.items():
                archive.writestr(f"{name}.safetensors", part)
        self.files.write(self.name, data.getvalue())
        self.taken = time.monotonic()

    def discard(self) -> None:
        self.files.remove(self.name)
