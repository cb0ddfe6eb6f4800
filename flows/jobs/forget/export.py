"""A finished request's model, made again from its stored rebuild or edit."""

import json
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from mansu.jobs.forget.preparation import undone
from mansu.jobs.forget.record import EARLIER
from mansu.jobs.forget.upgrade import upgrade_chains
from mansu.jobs.output import RECORD
from mansu.jobs.stored import Stored
from mansu_core.errors import MansuError
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.weights import export
from mansu_core.scratch import scratch_folder
from mansu_tasks.forget.stored_models import write_pieces
from mansu_tasks.payloads import read_edit
from mansu_tasks.store.encryption import unlocked
from mansu_tasks.store.filesystem import StoreError


def exporter(run: Stored) -> Callable[[Path], None]:
    oldest = next(iter(json.loads(run.files[EARLIER])), json.loads(run.files[RECORD]))
    # A store that may only be read is exported from as it is.
    with suppress(StoreError):
        upgrade_chains(run.store, oldest["models"]["first"]["sha256"])
    ledger, steps = run.result("ledger"), {step["name"] for step in run.report["steps"]}
    edit, rebuilt = (run.result(name) if name in steps else None for name in ("erase", "rebuild"))
    store = unlocked(run.store, ledger.key)

    def write(folder: Path) -> None:
        with ExitStack() as stack:
            scratch = stack.enter_context(scratch_folder())
            if rebuilt:
                first = open_checkpoint(write_pieces(store, rebuilt, scratch / "first" if edit else folder / "model"))
            else:
                first = stack.enter_context(run.opened_base())
                if "earlier-undo.safetensors" in ledger.checksums:
                    first = undone(store, first, ledger, "earlier-undo", scratch / "first")
            if edit:
                export(first, read_edit(store, edit), folder / "model")
        if not run.is_result(first, open_checkpoint(str(folder / "model"))):
            raise MansuError("The exported weights are not those that the run tested, so they were not kept.")

    return write
