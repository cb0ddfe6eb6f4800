"""Values and imports that are put off until they are needed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pkgutil import resolve_name
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Lazy(Mapping[K, V]):
    def __init__(self, names: Iterable[K], make: Callable[[K], V]) -> None:
        self.names, self.make = dict.fromkeys(names), make

    def __getitem__(self, name: K) -> V:
        if name not in self.names:
            raise KeyError(name)
        return self.make(name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[K]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def deferred(name: str) -> Callable[..., Any]:
    """The function or class `package.module:name`. It is imported when it is called, since torch takes seconds."""
    return lambda *args, **kwargs: resolve_name(name)(*args, **kwargs)
