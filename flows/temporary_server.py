"""A Prefect server for a run that was given none. It ends with the process that started it, however that ends.

Prefect's own temporary server outlives a `kill -9`, and dies of the terminal's Ctrl-C while its client still needs it.
"""

import atexit
import os
import socket
import subprocess
import sys
import tempfile
import threading
from functools import cache

from mansu_core.errors import MansuError

#: How long the server may take to write what it was last told.
GRACE_SECONDS = 3


class TemporaryServer:
    def __init__(self) -> None:
        """It returns at once. The socket is listening already, so a request waits until the server is ready."""
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            self.process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=self.log,
                stderr=self.log,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        atexit.register(self.stop)

    def wait(self) -> None:
        import httpx

        try:
            httpx.get(f"{self.url}/health", timeout=300, trust_env=False).raise_for_status()
        except httpx.HTTPError as error:
            self.log.seek(0)
            errors = [line for line in self.log.read().splitlines() if "Error" in line] or [type(error).__name__]
            raise MansuError(f"The temporary Prefect server did not start ({errors[-1].strip()}).") from None

    def stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        self.process.terminate()
        self.process.wait()


@cache
def temporary_server() -> TemporaryServer:
    return TemporaryServer()


def is_temporary(url: str) -> bool:
    return bool(temporary_server.cache_info().currsize) and url == temporary_server().url


def _end_with_parent() -> None:
    """The kernel closes the parent's end of the pipe."""
    os.read(0, 1)
    threading.Event().wait(GRACE_SECONDS)
    os._exit(0)


def _serve(listener: socket.socket) -> None:
    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            """Two runs that start together would both migrate the database that they share, and break it."""
            with FileLock(get_current_settings().home / "mansu-startup.lock"):
                await super().startup(sockets)

    Server(uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error", lifespan="on")).run([listener])


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _serve(socket.socket(fileno=int(sys.argv[1])))
