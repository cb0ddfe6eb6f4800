"""A view of the store through which a flow can be walked without computing or writing anything."""

from collections.abc import Callable
from typing import NoReturn

from mansu_tasks.store import Artifact, Made, Store


class NotComputedError(Exception):
    """The flow needs a result that is not in the store, so the walk ends here."""


class _Unknown(dict[str, str]):
    def __missing__(self, name: str) -> NoReturn:
        raise NotComputedError


class DryStore(Store):
    def once(self, key: str, make: Callable[[], Made]) -> tuple[Artifact, bool]:
        found = self.find(key)
        return found or Artifact(key, "", _Unknown()), bool(found)
