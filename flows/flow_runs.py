"""What mansu asks of Prefect's API: its listings in full, its refusals by name, and whether a run was cancelled."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from urllib.parse import urlsplit
from uuid import UUID

import httpx
from prefect.artifacts import create_table_artifact
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled, State

from mansu.temporary_server import is_temporary
from mansu_core.errors import CancelledError, InputError, MansuError
from mansu_core.progress import cancelled, set_to
from mansu_tasks.store.filesystem import StoreError

P = ParamSpec("P")
T = TypeVar("T")
POLL_SECONDS = 2
CANCELLED = "It was cancelled in Prefect. Finished steps are kept."


def every_page(read: Callable[..., Sequence[T]], *arguments: Any, **filters: Any) -> list[T]:
    """The server chooses how long a page is, and refuses to be asked for a longer one."""
    found: list[T] = []
    while page := read(*arguments, offset=len(found), **filters):
        found += page
    return found


def is_passing(error: httpx.HTTPError) -> bool:
    """Whether the same request may succeed later."""
    status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 500
    return status >= 500 or status in (408, 429)


@contextmanager
def prefect_errors() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        url, api = error.request.url, httpx.URL(get_current_settings().api.url or "")
        if (url.host, url.port) != (api.host, api.port):
            raise
        server = f"the Prefect server at {url.netloc.decode()}"
        if not isinstance(error, httpx.HTTPStatusError):
            raise MansuError(f"Cannot reach {server} ({type(error).__name__}).") from None
        status = f"{error.response.status_code} {error.response.reason_phrase}"
        if error.response.status_code in (401, 403):
            raise InputError(
                f"There is no access to {server} ({status}). Check PREFECT_API_AUTH_STRING, or PREFECT_API_KEY."
            ) from None
        advice = "" if is_passing(error) else " Check that it runs the same release of Prefect as this machine."
        raise MansuError(f"A request for {url.path} was refused by {server} ({status}).{advice}") from None


def post_table(rows: list[dict[str, Any]], description: str) -> None:
    """The store has the results, so a server that is away does not cost a finished run."""
    with suppress(httpx.HTTPError):
        create_table_artifact(rows, description=description)


def is_cancelled(run: UUID) -> bool:
    with suppress(httpx.HTTPError, ObjectNotFound):
        state = get_client(sync_client=True).read_flow_run(run).state
        return bool(state and (state.is_cancelling() or state.is_cancelled()))
    return False


@contextmanager
def watching(asked: Callable[[], bool] = lambda: False) -> Iterator[None]:
    """Inside a flow. Once its run is cancelled in Prefect, or `asked` says so, the next loop or step raises
    CancelledError. Prefect stops only a run that a worker started, and does that with a signal."""
    seen, ended, outer, run = threading.Event(), threading.Event(), cancelled.get(), UUID(flow_run.id)

    def poll() -> None:
        while not ended.wait(POLL_SECONDS):
            with suppress(StoreError, RuntimeError):  # The client may be closed under a request.
                if asked() or is_cancelled(run):
                    seen.set()

    threading.Thread(target=copy_context().run, args=(poll,), daemon=True).start()
    try:
        with set_to(cancelled, lambda: seen.is_set() or outer()):
            yield
    except TerminationSignal:
        if is_cancelled(run):
            raise CancelledError(CANCELLED) from None
        raise
    finally:
        ended.set()


def cancellable(body: Callable[P, T]) -> Callable[P, T | State[Any]]:
    """For a flow's body, so that its run ends as Cancelled and not as Failed. The flow's caller gets CancelledRun."""

    @wraps(body)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T | State[Any]:
        try:
            return body(*args, **kwargs)
        except CancelledError as error:
            return Cancelled(message=str(error))

    return guarded


def link_to(run: object) -> str | None:
    """The flow run's page, unless the server is a temporary one. Without any credentials that the URL holds."""
    settings = get_current_settings()
    if not (settings.api.url and settings.ui_url) or is_temporary(settings.api.url):
        return None
    url = urlsplit(settings.ui_url)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}/runs/flow-run/{run}"
