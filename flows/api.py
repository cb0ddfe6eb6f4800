"""The Python calls. Checks run cheapest first, and each heavy import waits until those before it pass."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mansu.config import AuditConfig, RevokeConfig, UnlearnConfig
from mansu.jobs import Config, StepListener, check_inputs, existing_store
from mansu.loading import build_config
from mansu.output import check_output_folder, staging_folder
from mansu.runtime import prefect_session, quiet_defaults
from mansu_core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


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


class AuditResult(Result):
    """It has no model folder."""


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
    check_output_folder(out, {"model": config.model, "reference": config.reference}, config.store)
    return UnlearnResult(out, _run(config, on_step))


def audit(
    config: AuditConfig | str | os.PathLike[str] | None = None,
    *,
    on_step: StepListener | None = None,
    **settings: Any,
) -> AuditResult:
    """Report on a checkpoint that any tool has edited, as `mansu audit` does. It is called as `unlearn` is."""
    config = build_config(AuditConfig, config, settings)
    out = Path(config.out)
    check_output_folder(out, {"model": config.model, "base": config.base, "reference": config.reference}, config.store)
    return AuditResult(out, _run(config, on_step))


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
    return RevokeResult(out, _run(config, on_step))


def sweep(
    file: str | os.PathLike[str], *, store: str | os.PathLike[str] | None = None, pool: str | None = None
) -> "pd.DataFrame":
    """Run a sweep's unfinished cells, as `mansu sweep` does, and return its results. A failed cell raises nothing."""
    quiet_defaults()
    from mansu.sweeps.planning import plan_sweep
    from mansu.sweeps.start import start_sweep

    return start_sweep(plan_sweep(file, store), pool)


def results(sweep: str | None = None, *, store: str | os.PathLike[str] | None = None) -> "pd.DataFrame":
    """A line for each cell of the named sweep, or of every sweep: its axes, its state and its figures."""
    import pandas as pd

    from mansu_tasks.cells import load_tables

    return pd.concat(load_tables(existing_store(store), sweep).values(), ignore_index=True)


def _run(config: Config, on_step: StepListener | None) -> dict[str, Any]:
    quiet_defaults()
    checked = check_inputs(config)
    from mansu_tasks.store import Store

    store = Store(config.store)
    store.initialise()
    checkpoint = checked.open_model()
    with prefect_session() as wait_for_server:
        from mansu.run import make_job, run_flow

        work = checked.prepare(make_job(config, store, checkpoint))
        with staging_folder(Path(config.out)) as staging:
            wait_for_server()
            return run_flow(work, store, staging, on_step)
