"""The Prefect server that a run reports to: the user's, or a temporary one."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context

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


@contextmanager
def prefect_session() -> Iterator[Callable[[], None]]:
    """Yields a function that waits for the server, which starts while the caller imports torch."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import get_current_settings

    def connect() -> None:
        if get_current_settings().api.url:
            check_server()
        else:
            from prefect.server.api.server import SubprocessASGIServer

            # One for the process, which Prefect's clients find and which stops at exit.
            SubprocessASGIServer().start(timeout=120)

    with ThreadPoolExecutor(1) as pool:
        server = pool.submit(copy_context().run, connect)
        try:
            yield server.result
        finally:
            # Events still in flight when the temporary server stops are logged with long tracebacks.
            EventsWorker.drain_all()
            APILogWorker.drain_all()


def check_server() -> None:
    from prefect.client.orchestration import get_client

    logging.getLogger("httpx").setLevel(logging.WARNING)
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise InputError(
                f"Cannot reach the Prefect server at {client.api_url.host}:{client.api_url.port} "
                f"({type(error).__name__}). Start it, or unset PREFECT_API_URL to use a temporary one."
            )
