"""How far a long loop has come: a bar on a terminal, snapshots to go on from after a crash, and places to stop."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar

from tqdm import tqdm

from mansu_core.errors import CancelledError

T = TypeVar("T")


class Snapshot(NamedTuple):
    #: Anything that JSON holds.
    values: dict[str, Any]
    parts: Mapping[str, bytes]


class Snapshots(Protocol):
    def last(self) -> Snapshot | None: ...

    def offer(self, take: Callable[[], Snapshot]) -> None: ...


_step: ContextVar[tuple[str, Snapshots] | None] = ContextVar("step", default=None)
#: Whether the run has been cancelled.
cancelled: ContextVar[Callable[[], bool]] = ContextVar("cancelled", default=lambda: False)


def stop_if_cancelled() -> None:
    if cancelled.get()():
        raise CancelledError("It was cancelled. Finished steps are kept.")


def running(name: str, snapshots: Snapshots) -> AbstractContextManager[None]:
    """Outside a step, no bars are drawn and no snapshots kept."""
    return set_to(_step, (name, snapshots))


def track(items: Iterable[T], what: str) -> Iterator[T]:
    step = _step.get()
    for item in tqdm(items, desc=f"  {step[0]}: {what}", leave=False, disable=None) if step else items:
        stop_if_cancelled()
        yield item


def last_snapshot() -> Snapshot | None:
    step = _step.get()
    return step[1].last() if step else None


def offer_snapshot(take: Callable[[], Snapshot]) -> None:
    """`take` is called only if one is due."""
    if step := _step.get():
        step[1].offer(take)


@contextmanager
def set_to(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
