"""Progress bars for long loops. They show only on a terminal."""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

#: The name of the step that is running; no bars are drawn outside a step.
current_step: ContextVar[str | None] = ContextVar("current_step", default=None)


def track(items: Iterable[T], what: str) -> Iterator[T]:
    step = current_step.get()
    yield from tqdm(items, desc=f"  {step}: {what}", leave=False, disable=None if step else True)
