"""The Prefect server that a run reports to, which is the user's or a temporary one."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from mansu_core.errors import InputError

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}


def quiet_defaults() -> None:
    """Read by these libraries when they are imported. Users' own values stand."""
    # Logs still reach the server. On the console they would repeat our one message as a traceback.
    for name, value in (NO_TELEMETRY | {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}).items():
        os.environ.setdefault(name, value)
    # Prefect would take an empty address for a server's, and fail to send it every event.
    if os.environ.get("PREFECT_API_URL") == "":
        del os.environ["PREFECT_API_URL"]


@contextmanager
def prefect_session() -> Iterator[Callable[[], None]]:
    """Yields a function that waits for the server. Without PREFECT_API_URL, the first client starts Prefect's own
    temporary one, which lasts until the process ends. That goes on while the caller imports torch."""
    from prefect.settings import temporary_settings

    temporary: Any = {"server.ephemeral.enabled": True, "server.ephemeral.startup_timeout_seconds": 120}
    with temporary_settings(temporary), ThreadPoolExecutor(1) as pool:
        yield pool.submit(copy_context().run, check_server).result


def check_server() -> None:
    from prefect import get_client

    logging.getLogger("httpx").setLevel(logging.WARNING)
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise InputError(
                f"Cannot reach the Prefect server at {client.api_url.host}:{client.api_url.port} "
                f"({type(error).__name__}). Start it, or unset PREFECT_API_URL to use a temporary one."
            )
