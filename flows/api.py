"""The Python calls. Checks run cheapest first, and each heavy import waits until those before it pass."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mansu.config import JobConfig, RevokeConfig, UnlearnConfig
from mansu.inputs import read_inputs
from mansu.loading import build_config
from mansu.output import check_output_folder, staging_folder
from mansu.runtime import prefect_session, quiet_defaults
from mansu_core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from mansu_core.checkpoint import Checkpoint

StepListener = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class Result:
    out: Path
    #: The content of report.json.
    report: dict[str, Any] = field(repr=False)

    @property
    def verdict(self) -> str:
        return str(self.report["verdict"])

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 3, "inconclusive": 4}[self.verdict]

    @property
    def metrics(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_parquet(self.out / "metrics.parquet")


class UnlearnResult(Result):
    @property
    def model_dir(self) -> Path:
        return self.out / "model"


class RevokeResult(Result):
    @property
    def adapter_dir(self) -> Path | None:
        return self._if_written("adapter")

    @property
    def model_dir(self) -> Path | None:
        return self._if_written("model")

    def _if_written(self, name: str) -> Path | None:
        return self.out / name if any(file.startswith(f"{name}/") for file in self.report["files"]) else None


def unlearn(
    config: UnlearnConfig | str | os.PathLike[str] | None = None,
    *,
    on_step: StepListener | None = None,
    **settings: Any,
) -> UnlearnResult:
    """Forget rows, export the model and report on it, as `mansu unlearn` does.

    `config` is a config or a YAML file, and `settings` override its keys: `model=...`, `forget=...`,
    `train={"steps": 100}`. `on_step` is given each entry of the report's `steps` as it finishes.
    Raises `InputError` for bad input and `MansuError` when a step fails. A failing verdict raises nothing.
    """
    config = build_config(UnlearnConfig, config, settings)
    out = Path(config.out)
    check_output_folder(out, {"model": config.model}, config.store)
    inputs = read_inputs(config)
    checkpoint = _open(config, config.model)
    with prefect_session() as wait_for_server:
        from mansu.preparation import prepare
        from mansu.unlearn_flow import unlearn_flow

        plan = prepare(config, checkpoint, inputs)
        with staging_folder(out) as staging:
            wait_for_server()
            report = unlearn_flow(plan, staging, on_step)
    return UnlearnResult(out, report)


def revoke(
    config: RevokeConfig | str | os.PathLike[str] | None = None,
    *,
    on_step: StepListener | None = None,
    **settings: Any,
) -> RevokeResult:
    """Remove fine-tuned memory and keep the safety training that followed it, as `mansu revoke` does.

    The arguments and errors are those of `unlearn`.
    """
    config = build_config(RevokeConfig, config, settings)
    out, own = Path(config.out), config.checkpoints
    folders = {f"{role} checkpoint": folder for role, folder in own.folders().items()}
    for what, folder in folders.items():
        if out.resolve().is_relative_to(Path(folder).resolve()):
            raise InputError(f"The output folder {out} is inside the {what}, which is never modified.")
    check_output_folder(out, {"model": config.model, "trace": own.trace, **folders}, config.store)
    quiet_defaults()
    from mansu.revoke_inputs import read_revoke_inputs

    inputs = read_revoke_inputs(config)
    config = config.model_copy(update={"model": inputs.model})
    checkpoint = _open(config, inputs.model)
    with prefect_session() as wait_for_server:
        from mansu.revoke_flow import revoke_flow
        from mansu.revoke_preparation import prepare

        plan = prepare(config, checkpoint, inputs)
        with staging_folder(out) as staging:
            wait_for_server()
            report = revoke_flow(plan, staging, on_step)
    return RevokeResult(out, report)


def _open(config: JobConfig, model: str) -> "Checkpoint":
    quiet_defaults()
    from mansu_core.checkpoint import open_checkpoint
    from mansu_tasks.store import Store

    Store(config.store).initialise()
    return open_checkpoint(model, config.revision, config.allow_pickle)
