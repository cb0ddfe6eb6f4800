"""`crashing.py SWEEP STORE LOG POINT...` runs a sweep, which is killed with SIGKILL at each point in turn.

Then it runs it to the end. Each try is a fork, which saves importing torch again.
"""

import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import peft  # noqa: F401

import mansu
import mansu.jobs.revoke.flow
import mansu.jobs.unlearn.flow
from mansu_tasks import step
from mansu_tasks.store.filesystem import FileSystem
from mansu_tasks.store.snapshots import StoredSnapshots

file, store, log, *points = sys.argv[1:]
running, write, offer = step.running, FileSystem.write, StoredSnapshots.offer


def arm(point):
    def passing(place):
        with Path(log).open("a") as lines:
            print(place, file=lines)
        if place == point:
            os.kill(os.getpid(), signal.SIGKILL)

    @contextmanager
    def watched_step(label, snapshots):
        snapshots.label = label
        with running(label, snapshots):
            yield
        passing(label)

    def watched_write(self, name, content):
        write(self, name, content)
        if name.startswith("steps/") and name.count("/") == 3:
            passing(f"wrote:{name.rsplit('/', 1)[1]}")

    def watched_offer(self, take):
        offer(self, take)
        values = take().values
        passing(f"{self.label}@{len(values.get('curves') or values['losses'])}")

    step.running, FileSystem.write, StoredSnapshots.offer = watched_step, watched_write, watched_offer


for point in (*points, None):
    if not (child := os.fork()):
        arm(point)
        os._exit(int(list(mansu.sweep(file, store=store)["state"]) != ["done"]))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code == (-signal.SIGKILL if point else 0), (point, code)
