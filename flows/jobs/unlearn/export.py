"""A finished run's model, made again from its stored edit."""

from collections.abc import Callable
from pathlib import Path

from mansu.jobs.stored import Stored
from mansu.jobs.unlearn.fine_tuning import written
from mansu_core.errors import MansuError
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.weights import export
from mansu_core.scratch import scratch_folder
from mansu_tasks.payloads import read_edit


def exporter(run: Stored) -> Callable[[Path], None]:
    edit = run.result(run.report["edit_step"])

    def write(folder: Path) -> None:
        with run.opened_base() as base, scratch_folder() as scratch:
            original = base
            if run.report["teaching"]:
                original = written(run.store, run.result("teach-original"), run.adapter(base), base, scratch / "taught")
            export(original, read_edit(run.store, edit), folder / "model")
        if not run.is_result(original, open_checkpoint(str(folder / "model"))):
            raise MansuError("The exported weights are not those that the run tested, so they were not kept.")

    return write
