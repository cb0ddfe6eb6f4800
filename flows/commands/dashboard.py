"""`mansu dashboard`: serves the pages, on loopback by default."""

import socket
from contextlib import suppress

import uvicorn

from mansu.config import store_url
from mansu.dashboard.app import make_app
from mansu_core.errors import InputError
from mansu_tasks.reports.charts import warm_up
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import StoreError


def dashboard(store: str | None, host: str, port: int) -> int:
    opened = Store(store_url(store), patient=False)
    # The page itself waits for a store that is not there yet, or is out of reach.
    with suppress(StoreError):
        if described := opened.get("store.json"):
            opened.check_format(described)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from None
    warm_up()
    address, port = listener.getsockname()[:2]
    print(f"The dashboard of {opened.url} is at http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
    config = uvicorn.Config(make_app(opened, address), log_level="warning", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([listener])
    return 0
