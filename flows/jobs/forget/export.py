"""A finished request's model, made again from its stored edit."""

from collections.abc import Callable
from pathlib import Path

from mansu.jobs.forget.preparation import undone
from mansu.jobs.stored import Stored
from mansu_core.errors import MansuError
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.weights import export
from mansu_core.scratch import scratch_folder
from mansu_tasks.payloads import read_edit


def exporter(run: Stored) -> Callable[[Path], None]:
    edit, ledger = run.result("erase"), run.result("ledger")

    def write(folder: Path) -> None:
        with run.opened_base() as base, scratch_folder() as scratch:
            continues = "earlier-undo.safetensors" in ledger.checksums
            first = undone(run.store, base, ledger, "earlier-undo", scratch / "first") if continues else base
            export(first, read_edit(run.store, edit), folder / "model")
        if not run.is_result(first, open_checkpoint(str(folder / "model"))):
            raise MansuError("The exported weights are not those that the run tested, so they were not kept.")

    return write
