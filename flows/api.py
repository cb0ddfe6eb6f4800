"""The Python calls. Checks run cheapest first, and each heavy import waits until those before it pass."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mansu.config import AuditConfig, RevokeConfig, UnlearnConfig
from mansu.jobs import Config, StepListener, check_inputs, existing_store
from mansu.loading import build_config
from mansu.runtime import prefect_session, quiet_defaults
from mansu_core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Result:
    #: A path or, if the output folder was given as one, a URL.
    out: Path | str
    #: The content of report.json.
    report: dict[str, Any] = field(repr=False)

    def place(self, name: str) -> Path | str:
        return self.out / name if isinstance(self.out, Path) else f"{self.out}/{name}"

    @property
    def verdict(self) -> str:
        return str(self.report["verdict"])

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 3, "inconclusive": 4}[self.verdict]

    @property
    def metrics(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_parquet(self.place("metrics.parquet"))


class UnlearnResult(Result):
    @property
    def model_dir(self) -> Path | str:
        return self.place("model")


class AuditResult(Result):
    """It has no model folder."""


class RevokeResult(Result):
    @property
    def adapter_dir(self) -> Path | str | None:
        return self._if_written("adapter")

    @property
    def model_dir(self) -> Path | str | None:
        return self._if_written("model")

    def _if_written(self, name: str) -> Path | str | None:
        return self.place(name) if any(file.startswith(f"{name}/") for file in self.report["files"]) else None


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
    return UnlearnResult(*_run("unlearn", config, {"model": config.model, "reference": config.reference}, on_step))


def audit(
    config: AuditConfig | str | os.PathLike[str] | None = None,
    *,
    on_step: StepListener | None = None,
    **settings: Any,
) -> AuditResult:
    """Report on a checkpoint that any tool has edited, as `mansu audit` does. It is called as `unlearn` is."""
    config = build_config(AuditConfig, config, settings)
    models = {"model": config.model, "base": config.base, "reference": config.reference}
    return AuditResult(*_run("audit", config, models, on_step))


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
    return RevokeResult(*_run("revoke", config, {"model": config.model, "trace": own.trace, **folders}, on_step))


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


def _run(
    job: str, config: Config, inputs: dict[str, str | None], on_step: StepListener | None
) -> tuple[Path | str, dict[str, Any]]:
    """`inputs` are the paths that must not be in the output folder, by what a message calls them."""
    quiet_defaults()
    from mansu.output import Output
    from mansu_tasks.store import Store

    output = Output(config.out, job, config.store, inputs)
    checked = check_inputs(config)
    store = Store(config.store)
    store.initialise()
    checkpoint = checked.open_model()
    with prefect_session() as wait_for_server:
        from mansu.run import make_job, run_flow

        work = checked.prepare(make_job(config, store, checkpoint))
        # A model is written only after the long steps, which is too late to learn that it will not fit.
        with output.staging(room=checkpoint.size if job == "unlearn" else 0) as staging:
            wait_for_server()
            return output.location, output.publish(staging, run_flow(work, store, checkpoint, staging, on_step))
