"""A view of the store through which a flow can be walked without computing or writing anything."""

from collections.abc import Callable
from typing import NoReturn

from mansu_tasks.store import Artifact, Made, Store, checksum, staged


class NotComputedError(Exception):
    """The flow needs a result that is not in the store, so the walk ends here."""


class _Unknown(dict[str, str]):
    def __missing__(self, name: str) -> NoReturn:
        raise NotComputedError


class DryStore(Store):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.staged: dict[str, bytes] = {}

    def once(self, key: str, make: Callable[[], Made]) -> tuple[Artifact, bool]:
        found = self.find(key)
        return found or Artifact(key, "", _Unknown()), bool(found)

    def stage(self, name: str, value: object) -> Artifact:
        key, (files, _) = staged(name, value)
        self.staged |= {checksum(data): data for data in files.values() if isinstance(data, bytes)}
        return Artifact(key, "", {file: checksum(data) for file, data in files.items()})

    def read(self, artifact: Artifact, name: str) -> bytes:
        return self.staged.get(artifact.checksums[name]) or super().read(artifact, name)
