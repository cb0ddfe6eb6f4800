"""A finished cell's outputs, written from the store as its job would have written them. Nothing is trained."""

import json
import tempfile
from pathlib import Path
from typing import Any

from mansu.output import check_output_folder, files_in, staging_folder
from mansu_core.checkpoint import Checkpoint, open_checkpoint
from mansu_core.errors import InputError, MansuError
from mansu_tasks.cells import cell_named
from mansu_tasks.store import Artifact, Store
from mansu_tasks.uploads import fetch

AGAIN = "Run the sweep with --verify to compute it again."


def export_cell(store: Store, start: str, out: Path) -> list[str]:
    """Returns the names of the model folders that it wrote."""
    cell = cell_named(store, start)
    if not (result := store.find(cell)):
        raise InputError(f"The cell {start} is not done, or its result is damaged. Run its sweep again.")
    about, report = (store.read_json(result, name) for name in ("cell.json", "report.json"))
    config = about["config"]
    if about["job"] == "revoke" and not report["selected"]:
        raise InputError(f"The cell {start} has no model. {report['message']}")
    check_output_folder(out, {"model": config["model"]}, store.url)
    weights = _result(store, report, report.get("edit_step", "floor") if about["job"] == "unlearn" else "export")
    with tempfile.TemporaryDirectory() as scratch, staging_folder(out) as staging:

        def base() -> Checkpoint:
            upload = about["uploads"].get("model")
            model = str(fetch(store, upload, Path(config["model"]), Path(scratch))) if upload else config["model"]
            checkpoint = open_checkpoint(model, config["revision"], config["allow_pickle"])
            if checkpoint.hashes != (report.get("teaching") or report)["original_files"]:
                raise MansuError(f"The files of {model} are not those that the cell started from.")
            return checkpoint

        if about["job"] == "unlearn":
            _write_unlearned(store, weights, _taught(store, base(), report, Path(scratch)), report, staging)
        else:
            from mansu_core.revoke.writing import write_adapter, write_model
            from mansu_tasks.revoke.points import Weights

            theta, adapter = Weights(weights).read(store), report["adapter"]
            if adapter:
                write_adapter(staging / "adapter", theta, adapter, config["model"], config["revision"])
            if config["export.merged"] or not adapter:
                write_model(staging / "model", theta, adapter, base())
        folders = sorted(path.name for path in staging.iterdir())
        for file in result.checksums.keys() - {"cell.json", "report.json"}:
            (staging / file).write_bytes(store.read(result, file))
        files = [file for file in files_in(staging) if file != "report.html"]
        (staging / "report.json").write_text(json.dumps(report | {"files": files}, indent=1))
    return folders


def _result(store: Store, report: dict[str, Any], name: str) -> Artifact:
    if not (found := store.find(next(step["key"] for step in report["steps"] if step["name"] == name))):
        raise MansuError(f"The weights of the cell are missing from the store, or damaged. {AGAIN}")
    return found


def _taught(store: Store, base: Checkpoint, report: dict[str, Any], scratch: Path) -> Checkpoint:
    if not (teaching := report.get("teaching")):
        return base
    from mansu.teaching import written

    return written(store, _result(store, report, "teach-original"), teaching["adapter"], base, scratch / "taught")


def _write_unlearned(store: Store, edit: Artifact, base: Checkpoint, report: dict[str, Any], folder: Path) -> None:
    from mansu_core.weights import export
    from mansu_tasks.payloads import read_edit

    export(base, read_edit(store, edit), folder / "model")
    if open_checkpoint(str(folder / "model")).hashes != report["model_files"]:
        raise MansuError("The exported files are not those that the cell's report describes, so they were not kept.")
