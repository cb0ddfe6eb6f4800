"""The Prefect server that a run reports to, which is the user's or a temporary one."""

import atexit
import logging
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from mansu.temporary_server import temporary_server
from mansu_core.errors import InputError
from mansu_core.scratch import scratch_folder

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
#: What the user typed, for the dashboard to show if the run has to be resumed. A Python call has none.
command_line: ContextVar[str | None] = ContextVar("command_line", default=None)


def quiet_defaults() -> None:
    """Read by these libraries when they are imported. Users' own values stand."""
    # Logs still reach the server. On the console they would repeat our one message as a traceback.
    for name, value in (NO_TELEMETRY | {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}).items():
        os.environ.setdefault(name, value)
    # Prefect would take an empty address for a server's, and fail to send it every event.
    if os.environ.get("PREFECT_API_URL") == "":
        del os.environ["PREFECT_API_URL"]
    home = Path(os.path.expanduser(os.environ.get("PREFECT_HOME") or "~/.prefect")).absolute()
    if not _is_writable(home):
        # A profile there may still name the user's server.
        if os.path.isfile(profiles := home / "profiles.toml"):
            os.environ.setdefault("PREFECT_PROFILES_PATH", str(profiles))
        atexit.register((kept := ExitStack()).close)
        os.environ["PREFECT_HOME"] = str(kept.enter_context(scratch_folder()))


def _is_writable(folder: Path) -> bool:
    """Or could be made."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


@contextmanager
def prefect_session() -> Iterator[Callable[[], None]]:
    """Yields a function that waits for the server. Without PREFECT_API_URL that is a temporary one, which starts
    while the caller imports torch and lasts until the process ends."""
    from prefect.settings import get_current_settings, temporary_settings

    from mansu.flow_runs import prefect_errors

    logging.getLogger("httpx").setLevel(logging.WARNING)
    server = None if get_current_settings().api.url else temporary_server()
    address: Any = {"api.url": server.url} if server else {}
    with temporary_settings(address), prefect_errors():
        yield server.wait if server else check_server


def require_server() -> None:
    from prefect.settings import get_current_settings

    if not get_current_settings().api.url:
        raise InputError("A work pool needs a Prefect server. Set PREFECT_API_URL to the one that its workers poll.")


def check_server() -> None:
    from prefect import get_client

    from mansu.flow_runs import prefect_errors

    with prefect_errors(), get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise InputError(
                f"Cannot reach the Prefect server at {client.api_url.host}:{client.api_url.port} "
                f"({type(error).__name__}). Start it, or unset PREFECT_API_URL to use a temporary one."
            )
        client.hello()  # The health check needs no credentials, and this does.


def typed_in(folder: str, words: Sequence[str]) -> str:
    """A `mansu` command for a shell. Paths in it, and in the files that it names, start from `folder`."""
    # A person who asks to be forgotten is not named in the store's records.
    shown = [
        "NAME" if before == "--who" else re.sub(r"(?s)^(--who=|(--set=)?\s*who\s*=).*", r"\1NAME", word)
        for before, word in zip(["", *words], words, strict=False)
    ]
    return f"cd {shlex.quote(folder)} && {shlex.join(['mansu', *shown])}"
