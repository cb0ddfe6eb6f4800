"""A running step's latest snapshot, in the store, so that any worker can go on from it."""

import json
import os
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

from mansu_core.lazy import Lazy
from mansu_core.progress import Snapshot
from mansu_core.scratch import scratch_folder
from mansu_tasks.store.encryption import EncryptedStore
from mansu_tasks.store.filesystem import FileSystem
from mansu_tasks.store.runs import note_snapshot

NAME = "snapshot.zip"


class StoredSnapshots:
    def __init__(self, files: FileSystem, key: str, check: Callable[[], None] = lambda: None) -> None:
        """`check` raises an error if the step's inputs are no longer those of its key."""
        self.check = check
        # A rebuild's weights hold the people whom it keeps.
        self.seal: Callable[[bytes], bytes] = files.sealed if isinstance(files, EncryptedStore) else bytes
        self.unseal: Callable[[bytes], bytes] = files.unsealed if isinstance(files, EncryptedStore) else bytes
        self.files, self.name, self.taken = files, f"steps/{key}/{NAME}", time.monotonic()

    def last(self) -> Snapshot | None:
        """None if it is damaged, which the archive's own checksums show. Its parts stay on disk until read."""
        try:
            archive = zipfile.ZipFile(self.files.download(self.name))
            values, names = json.loads(archive.read("values.json"))
            parts = Lazy(names, lambda name: self.unseal(archive.read(f"{name}.safetensors")))
            sound = not archive.testzip() and len(archive.namelist()) == len(names) + 1
            return Snapshot(values, parts) if sound else None
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, NotImplementedError, RuntimeError, OSError):
            return None

    def offer(self, take: Callable[[], Snapshot]) -> None:
        if time.monotonic() - self.taken < float(os.environ.get("MANSU_CHECKPOINT_SECONDS", "120")):
            return
        snapshot = take()
        with scratch_folder() as folder:
            with self.files.explained("stage a snapshot for"), zipfile.ZipFile(Path(folder, NAME), "w") as archive:
                archive.writestr("values.json", json.dumps([snapshot.values, list(snapshot.parts)]))
                for name, part in snapshot.parts.items():
                    archive.writestr(f"{name}.safetensors", self.seal(part))
            self.check()
            self.files.write(self.name, Path(folder, NAME))
        note_snapshot()
        self.taken = time.monotonic()

    def discard(self) -> None:
        self.files.remove(self.name)
