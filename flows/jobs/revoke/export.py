"""A finished run's adapter and model, written again from their stored weights."""

from collections.abc import Callable
from pathlib import Path

from mansu.jobs.stored import Stored
from mansu_core.errors import InputError
from mansu_core.finetune.writing import write_adapter, write_model
from mansu_tasks.finetune import Weights


def exporter(run: Stored) -> Callable[[Path], None]:
    if not run.report["selected"]:
        raise InputError(f"That run has no model. {run.report['message']}".strip())
    theta, config = Weights(run.result("export")).read(run.store), run.report["config"]

    def write(folder: Path) -> None:
        # An adapter alone is written without its base, if the report has its config.
        if not (adapter := run.report.get("adapter")) or config["export"]["merged"]:
            with run.opened_base() as base:
                if not (adapter := run.adapter(base)) or config["export"]["merged"]:
                    write_model(folder / "model", theta, adapter, base)
        if adapter:
            write_adapter(folder / "adapter", theta, adapter, run.model, config["revision"])

    return write
