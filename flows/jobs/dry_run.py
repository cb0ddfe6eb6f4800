"""Walks a job's flow over a `DryStore`, as far as the results that are stored take it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mansu.jobs.spec import StepListener, Work
from mansu_core.errors import listed
from mansu_core.progress import set_to
from mansu_core.scratch import scratch_folder
from mansu_tasks.store.artifacts import NotComputedError

#: A longer list of steps is cut short.
SHOWN = 14


def walk(work: Work, on_step: StepListener) -> None:
    from mansu_tasks.step import listener

    with scratch_folder() as folder, suppress(NotComputedError), set_to(listener, on_step):
        work.run_steps(folder)


def steps_text(steps: Sequence[dict[str, Any]]) -> str:
    cached, to_run = ([step["name"] for step in steps if step["cached"] == wanted] for wanted in (True, False))
    return (
        f"    cached: {listed(cached, SHOWN)}\n    to run: {listed(to_run, SHOWN)}{', and what follows' * bool(to_run)}"
    )
