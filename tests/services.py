"""Real servers on loopback, for tests and benchmarks."""

import json
import os
import socket
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import s3fs


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def free_port():
    return free_ports(1)[0]


def ask(url, body=None):
    """Prefect answers 503 while its SQLite database is locked."""
    request = httpx.Request("GET" if body is None else "POST", url, json=body)
    with httpx.Client(timeout=60) as client:
        (response,) = wait_for(lambda: [each for each in [client.send(request)] if each.status_code != 503], 120)
    return response.raise_for_status().json()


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
        """kill -9, with everything that it started. On a busy machine they take a while to die."""
        processes = []
        with suppress(psutil.NoSuchProcess):
            processes = [self.process, *self.process.children(recursive=True)]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                wait_for(lambda process=process: process.status() == psutil.STATUS_ZOMBIE)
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


class S3Server(Service):
    """SeaweedFS, with the bucket `bucket`. Beside its owner it has the user `member`, who may only read,
    write and list that bucket."""

    SECRET = "dummy-secret-key"

    def __init__(self, folder):
        ports = {f"{part}.port{kind}": 0 for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")}
        ports = dict(zip(ports, free_ports(len(ports)), strict=True))
        self.url = f"http://127.0.0.1:{ports['s3.port']}"
        self.variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": self.SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        flags = ports | {"dir": ".", "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.port.iceberg": 0}
        flags |= {"master.peers": "none", "master.telemetry": "false", "master.volumeSizeLimitMB": 256}
        flags |= {"volume.max": 100, "s3.config": "users.json", "filer.localSocket": "f", "s3.localSocket": "s"}
        start = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        super().__init__(folder, start, {}, f"{self.url}/healthz")
        rights = {"dummy-key": ["Admin"], "member": ["Read:bucket", "Write:bucket", "List:bucket"]}
        users = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": self.SECRET}], "actions": actions}
            for name, actions in rights.items()
        ]
        (folder / "users.json").write_text(json.dumps({"identities": users}))

    def __enter__(self):
        super().__enter__()
        keys = {"key": "dummy-key", "secret": self.SECRET}
        s3fs.S3FileSystem(endpoint_url=self.url, skip_instance_cache=True, **keys).makedirs("bucket", exist_ok=True)
        return self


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
        super().__init__(folder, start, {}, f"{self.url}/static/live.js")


@contextmanager
def serving(respond):
    """A mock server's URL. `respond(request)` gives a status, headers and a body, which may be shorter than the
    headers say. The request has its own `body`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def reply(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = respond(self)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body), "Connection": "close"} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = reply

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
