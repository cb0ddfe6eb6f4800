"""What may be said of a failure. A library's error can quote a row, and Prefect logs, pickles and stores errors."""

import traceback
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from mansu_core.errors import MansuError

P = ParamSpec("P")
T = TypeVar("T")


class WithheldError(MansuError):
    """Stands for an error whose message may quote a row."""

    #: That error, for whoever debugs it in this process. It is neither printed nor pickled.
    original: Exception | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return MansuError, self.args


def reason_for(error: BaseException) -> str:
    """Only our own messages and the system's are known to quote no row."""
    if isinstance(error, MansuError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{type(error).__name__}: {error.strerror}."
    if isinstance(error, MemoryError):
        return "It ran out of memory."
    if not isinstance(error, Exception):
        return "It was interrupted."
    frames = traceback.extract_tb(error.__traceback__)[:-4:-1]
    where = ", from ".join(f"{each.name} ({Path(each.filename).name}, line {each.lineno})" for each in frames)
    return f"{type(error).__name__} in {where}. Its message is withheld, since it may quote a row."


def without_rows(function: Callable[P, T]) -> Callable[P, T]:
    """For the body of every Prefect flow and task. Its errors leave it with no message, cause or note but our own."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except MansuError as error:
            error.__cause__ = error.__context__ = None
            raise
        except Exception as error:
            withheld = WithheldError(reason_for(error))
            withheld.original = error
        # Outside the handler, or the error would be its context.
        raise withheld

    return guarded
