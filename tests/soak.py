"""`soak.py [FAULTS [SEED]]`: small sweeps on a real Prefect server and S3 server, under random faults.

Each sweep must end with the bytes of an undisturbed one, with no step finished twice, and no process may be left.
The seed fixes the faults and the waits between them. Where in a cell each one lands depends on the machine's speed.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import s3fs
from helpers import quick_settings, save_tiny, write_sweep
from services import PrefectServer, S3Server, Service, Worker, wait_for

from mansu.runtime import NO_TELEMETRY
from mansu_tasks.store.artifacts import Store

POOL = "soak"
MANSU = [sys.executable, "-m", "mansu"]
FAULTS = (
    "kill_cell",
    "kill_worker",
    "orphan_cell",
    "kill_command",
    "stop_store",
    "freeze_store",
    "restart_server",
    "race",
)
LONGEST_WAIT = 12


def results(url):
    """The checksums of every step's files, which are read to check them. A cell's own result has its run's id."""
    store = Store(url)
    keys = [name.partition("/")[0] for name in store.listing("steps") if name.endswith("manifest.json")]
    return {key: store.manifest(key)["name"] == "cell" or store.find(key).checksums for key in keys}


def finished(url):
    """How often each step was computed to its end."""
    store = Store(url)
    records = [json.loads(store.get(f"runs/{name}")) for name in store.listing("runs")]
    return Counter(step["key"] for record in records for step in record["steps"] if not step["cached"])


class Soak:
    def __init__(self, folder, stack, seed):
        self.folder, self.stack, self.random, self.mark = folder, stack, random.Random(seed), uuid.uuid4().hex
        self.s3, self.server = (stack.enter_context(kind(folder / kind.__name__)) for kind in (S3Server, PrefectServer))
        self.environment = self.s3.variables | NO_TELEMETRY | {"PREFECT_API_URL": self.server.url}
        self.environment |= {"MANSU_HEARTBEAT_SECONDS": "4", "MANSU_CHECKPOINT_SECONDS": "1", "OMP_NUM_THREADS": "1"}
        self.environment |= {"PREFECT_HOME": str(folder / "home"), "SOAK_MARK": self.mark}
        settings = quick_settings(save_tiny("llama", folder / "model"), folder) | {"train.steps": 60}
        axes = {"seed": [0, 1], "limits.ptq_gap": [0.1, 0.2]}
        self.file, self.commands, self.sweeps = write_sweep(folder / "grid.yaml", settings, axes=axes), [], 0
        for words in (["deploy", "--pool", POOL], ["sweep", self.file]):
            store = ["--store", folder / "undisturbed"]
            subprocess.run([*MANSU, *words, *store], env=os.environ | self.environment, check=True, capture_output=True)
        self.workers = [stack.enter_context(Worker(folder / f"worker-{n}", POOL, self.environment)) for n in range(2)]

    @property
    def url(self):
        return f"s3://bucket/{self.sweeps}"

    def race(self):
        """Another command for the same sweep, whose cells then race for the same steps."""
        if len(self.commands) < 2:
            words = [*MANSU, "sweep", self.file, "--pool", POOL, "--store", self.url]
            self.commands.append(self.stack.enter_context(Service(self.folder / "commands", words, self.environment)))

    def kill_command(self):
        self.commands[self.pick % len(self.commands)].kill()

    def kill_cell(self):
        for cell in self.workers[self.pick % 2].process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                cell.kill()

    def kill_worker(self):
        self.workers[self.pick % 2].kill()

    def orphan_cell(self):
        self.workers[self.pick % 2].process.kill()

    def stop_store(self):
        self.s3.kill()
        time.sleep(self.pick % 6)
        self.s3.__enter__()

    def freeze_store(self):
        self.s3.process.suspend()
        time.sleep(1 + self.pick % 10)
        self.s3.process.resume()

    def restart_server(self):
        self.server.kill()
        self.server.__enter__()

    def tend(self):
        """As a supervisor would: starts again whatever has ended badly. True if the sweep is done, and checked."""
        for worker in (worker for worker in self.workers if worker.process.poll() is not None):
            worker.start()
        codes = [command.process.poll() for command in self.commands]
        if 0 in codes and None in codes:
            return False
        self.commands = [command for command, code in zip(self.commands, codes, strict=True) if code is None]
        if 0 in codes:
            self.check()
            self.sweeps += 1
        elif not self.commands:
            self.race()
        return 0 in codes

    def check(self):
        assert results(self.url) == results(str(self.folder / "undisturbed")), "the results differ"
        assert set(finished(self.url).values()) == {1}, "a step was finished twice"

    def run(self, count):
        done = Counter()
        for number in range(1, count + 1):
            fault, self.pick = self.random.choice(FAULTS), self.random.randrange(60)
            self.tend()
            time.sleep(self.random.uniform(1, LONGEST_WAIT))
            if self.tend():
                self.tend()
            getattr(self, fault)()
            done[fault] += 1
            print(f"{number}: {fault}, in sweep {self.sweeps + 1}", flush=True)
        wait_for(self.tend, 1200)
        wait_for(lambda: not self.strays(), 300)
        return done

    def strays(self):
        """Every process that this run has started, however indirectly, but for the workers themselves."""
        workers = {worker.process.pid for worker in self.workers}
        found = psutil.process_iter(["environ", "cmdline"])
        own = [each for each in found if (each.info["environ"] or {}).get("SOAK_MARK") == self.mark]
        return [each for each in own if each.pid not in workers and "resource_tracker" not in str(each.info["cmdline"])]


def soak(folder, count, seed):
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        run = Soak(folder, stack, seed)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in run.s3.variables.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        stack.callback(s3fs.S3FileSystem.clear_instance_cache)
        return run.run(count), run.sweeps


if __name__ == "__main__":
    count, seed = (*map(int, sys.argv[1:]), *(200, 0)[len(sys.argv) - 1 :])
    start, place = time.monotonic(), Path(tempfile.mkdtemp(prefix="soak-"))
    print(f"The logs are in {place}, and stay there if it fails.")
    faults, sweeps = soak(place, count, seed)
    shutil.rmtree(place)
    print(
        f"{sweeps} sweeps came through {count} faults in {(time.monotonic() - start) / 60:.0f} minutes: {dict(faults)}"
    )
