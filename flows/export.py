"""A finished run's or cell's outputs, written from the store as its job would have written them. Nothing is trained."""

from contextlib import suppress
from pathlib import Path

from mansu.output import Output, Report
from mansu.stored import Stored, find_stored
from mansu_core.checkpoint import Checkpoint, open_checkpoint
from mansu_core.errors import InputError, MansuError
from mansu_core.scratch import scratch_folder
from mansu_tasks.model_card import write_cards
from mansu_tasks.store import Artifact, Store
from mansu_tasks.uploads import fetch


def export(store: Store, start: str, out: str, model: str | None) -> tuple[Path | str, Report]:
    """Returns the output folder and its report. `model` is the original, if it is no longer where it was."""
    run = find_stored(store, start)
    job = run.report["job"]
    if job == "revoke" and not run.report["selected"]:
        raise InputError(f"{start} has no model. {run.report['message']}".strip())
    output = Output(out, job, store.url, {"model": model or run.model} if job != "audit" else {})
    weights = None if job == "audit" else run.result(run.report["edit_step"] if job == "unlearn" else "export")
    with scratch_folder() as scratch, output.staging() as staging:
        if weights:
            (_write_unlearned if job == "unlearn" else _write_revoked)(run, weights, model, scratch, staging)
        for name, content in run.files.items():
            (staging / name).write_bytes(content)
        write_cards(staging, run.report)
        return output.location, output.publish(staging, run.report)


def _write_unlearned(run: Stored, edit: Artifact, model: str | None, scratch: Path, folder: Path) -> None:
    from mansu.teaching import written
    from mansu_core import weights
    from mansu_tasks.payloads import read_edit

    original = base = _base(run, model, scratch)
    if run.report["teaching"]:
        original = written(run.store, run.result("teach-original"), run.adapter(base), base, scratch / "taught")
    weights.export(original, read_edit(run.store, edit), folder / "model")
    base.check_unchanged()
    if not run.is_result(original, open_checkpoint(str(folder / "model"))):
        raise MansuError("The exported weights are not those that the run tested, so they were not kept.")


def _write_revoked(run: Stored, weights: Artifact, model: str | None, scratch: Path, folder: Path) -> None:
    from mansu_core.revoke.writing import write_adapter, write_model
    from mansu_tasks.revoke.points import Weights

    theta, config, adapter = Weights(weights).read(run.store), run.report["config"], run.report.get("adapter")
    # An adapter alone is written without its base, if the report has its config.
    if config["export"]["merged"] or not adapter:
        base = _base(run, model, scratch)
        adapter = run.adapter(base)
        if config["export"]["merged"] or not adapter:
            write_model(folder / "model", theta, adapter, base)
            base.check_unchanged()
    if adapter:
        write_adapter(folder / "adapter", theta, adapter, model or run.model, config["revision"])


def _base(run: Stored, model: str | None, scratch: Path) -> Checkpoint:
    """The model that the run started from: the user's own folder if that is unchanged, or else the store's copy."""
    allow_pickle = run.report["config"]["allow_pickle"]
    if run.upload and not model:
        with suppress(InputError):
            if Path(run.model).is_dir() and run.is_base(own := open_checkpoint(run.model, None, allow_pickle)):
                return own
        model = str(fetch(run.store, run.upload, run.model, scratch))
    advice = "Give the model that the run started from with --model."
    try:
        base = open_checkpoint(model or run.model, run.revision, allow_pickle)
    except InputError as error:
        raise InputError(f"{error} {advice}") from None
    if not run.is_base(base):
        raise InputError(f"The files of {model or run.model} are not those that the run started from. {advice}")
    return base
