"""Real servers on loopback, for tests and benchmarks."""

import json
import os
import socket
import sys
import time
import urllib.request
from contextlib import suppress

import psutil


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def ask(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as response:
        return json.load(response)


def answers(url):
    with suppress(OSError):
        return urllib.request.urlopen(url).close() is None


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return found


class Service:
    """A process with a folder of its own. It is ready when `health` answers."""

    def __init__(self, folder, arguments, environment, health=None):
        self.folder, self.arguments, self.environment, self.health = folder, arguments, environment, health
        self.log = folder / "log.txt"
        folder.mkdir(parents=True, exist_ok=True)

    def start(self):
        with self.log.open("a") as log:
            self.process = psutil.Popen(
                list(map(str, self.arguments)),
                env=os.environ | self.environment,
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        return self

    def __enter__(self):
        wait_for(self.start()._ready)
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        """kill -9, with everything that it started."""
        with suppress(psutil.NoSuchProcess):
            for process in (self.process, *self.process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def _ready(self):
        assert self.process.poll() is None, self.log.read_text()
        return not self.health or answers(self.health)


class PrefectServer(Service):
    def __init__(self, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/api"
        start = [sys.executable, "-m", "prefect", "server", "start", "--no-ui", "--host", "127.0.0.1", "--port", port]
        settings = {"PREFECT_HOME": str(folder), "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "3"}
        super().__init__(folder, start, settings | {"PREFECT_SERVER_ANALYTICS_ENABLED": "false"}, f"{self.url}/health")


class Minio(Service):
    SECRET = "dummy-secret-key"

    def __init__(self, folder):
        address = f"127.0.0.1:{free_port()}"
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": self.SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        settings = {"MINIO_ROOT_USER": "dummy-key", "MINIO_ROOT_PASSWORD": self.SECRET}
        settings |= dict.fromkeys(("MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"), "off")
        (folder / "data" / "bucket").mkdir(parents=True)
        start = ["minio", "server", "data", "--address", address, "--certs-dir", "certs"]
        super().__init__(folder, start, settings, f"http://{address}/minio/health/cluster")


class Worker(Service):
    def __init__(self, folder, pool, environment):
        start = [
            sys.executable,
            "-m",
            "prefect",
            "worker",
            "start",
            "--pool",
            pool,
            "--limit",
            1,
            "--name",
            folder.name,
        ]
        own = {"PREFECT_HOME": str(folder), "MANSU_CACHE": str(folder / "cache"), "TMPDIR": str(folder)}
        often = {"PREFECT_WORKER_QUERY_SECONDS": "1"}
        super().__init__(folder, start, environment | own | often | {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "INFO"})


class Dashboard(Service):
    def __init__(self, folder, store):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        start = [sys.executable, "-m", "mansu", "dashboard", "--store", store, "--port", port]
        super().__init__(folder, start, {}, f"{self.url}/_stcore/health")
