"""`mansu dashboard`: starts Streamlit, on loopback by default and without telemetry."""

from pathlib import Path

from streamlit.web import cli

from mansu.config import store_url
from mansu.dashboard import views
from mansu_tasks.store.artifacts import Store


def dashboard(store: str | None, host: str, port: int) -> int:
    url = Store(store_url(store)).initialise(create=False).url
    options = {
        "server.address": host,
        "server.port": port,
        "server.headless": True,
        "runner.magicEnabled": False,
        "server.fileWatcherType": "none",
        "browser.gatherUsageStats": False,
        # Otherwise Streamlit asks a public service for this machine's address.
        "browser.serverAddress": "localhost" if host in ("0.0.0.0", "::") else host,
        "client.toolbarMode": "minimal",
        "client.showErrorDetails": "none",
        "theme.base": "light",
        "theme.primaryColor": "#1f6fb2",
    }
    page = Path(views.__file__).with_name("app.py")
    cli.main(
        ["run", str(page), *(f"--{name}={value}" for name, value in options.items()), "--", url], standalone_mode=False
    )
    return 0
