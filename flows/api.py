"""The Python calls and their results."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mansu.config import NO_OUTPUT, JobConfig, store_url
from mansu.jobs import JOBS
from mansu.jobs.audit.config import AuditConfig
from mansu.jobs.forget.config import ForgetConfig
from mansu.jobs.revoke.config import RevokeConfig
from mansu.jobs.spec import JobSpec, Report, StepListener
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu.loading import build_config
from mansu.runtime import prefect_session, quiet_defaults
from mansu_core.scratch import scratch_folder

if TYPE_CHECKING:
    import pandas as pd

    from mansu.redacting import RedactResult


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
        return 0 if self.report.get("dry_run") else {"pass": 0, "fail": 3, "inconclusive": 4}[self.verdict]

    @property
    def metrics(self) -> "pd.DataFrame":
        import pandas as pd

        if self.out == NO_OUTPUT:
            return pd.DataFrame(self.report.get("metrics"))
        return pd.read_parquet(self.place("metrics.parquet"))


class UnlearnResult(Result):
    @property
    def model_dir(self) -> Path | str:
        return self.place("model")


class AuditResult(Result):
    """It has no model folder."""


class VerifyResult(Result):
    @property
    def people(self) -> "pd.DataFrame":
        """A line for each person and field, with its `result`."""
        import pandas as pd

        return pd.DataFrame(self.report["people"])


class ForgetResult(UnlearnResult, VerifyResult):
    @property
    def record(self) -> Path | str:
        return self.place("record.json")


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
    return UnlearnResult(*start_job(JOBS["unlearn"], config, settings, on_step))


def audit(
    config: AuditConfig | str | os.PathLike[str] | None = None, *, on_step: StepListener | None = None, **settings: Any
) -> AuditResult:
    """Report on a checkpoint that any tool has edited, as `mansu audit` does. It is called as `unlearn` is."""
    return AuditResult(*start_job(JOBS["audit"], config, settings, on_step))


def revoke(
    config: RevokeConfig | str | os.PathLike[str] | None = None, *, on_step: StepListener | None = None, **settings: Any
) -> RevokeResult:
    """Remove fine-tuned memory and keep the safety training that followed it, as `mansu revoke` does.

    The arguments and errors are those of `unlearn`.
    """
    return RevokeResult(*start_job(JOBS["revoke"], config, settings, on_step))


def forget(
    config: ForgetConfig | str | os.PathLike[str] | None = None, *, on_step: StepListener | None = None, **settings: Any
) -> ForgetResult:
    """Answer a deletion request, as `mansu forget` does. The arguments and errors are those of `unlearn`."""
    return ForgetResult(*start_job(JOBS["forget"], config, settings, on_step))


def verify(after: str | os.PathLike[str], *, on_step: StepListener | None = None, **settings: Any) -> VerifyResult:
    """Test a model against every request up to the one whose output folder is `after`, as `mansu verify` does.

    Raises `InputError` if a record or that folder's model has been changed.
    """
    return VerifyResult(*start_job(JOBS["verify"], None, settings | {"after": after}, on_step))


def redact(**settings: Any) -> "RedactResult":
    """Write a training text without some people, as `mansu redact` does. The settings are named as its flags are."""
    from mansu.redacting import RedactConfig, redact_text

    return redact_text(build_config(RedactConfig, None, settings))


def sweep(
    file: str | os.PathLike[str], *, store: str | os.PathLike[str] | None = None, pool: str | None = None
) -> "pd.DataFrame":
    """Run a sweep's unfinished cells, as `mansu sweep` does, and return its results. A failed cell raises nothing."""
    quiet_defaults()
    from mansu.sweeps.planning import plan_sweep
    from mansu.sweeps.start import start_sweep

    return start_sweep(plan_sweep(file, store), pool)


def results(sweep: str | None = None, *, store: str | os.PathLike[str] | None = None) -> "pd.DataFrame":
    """A line for each cell of the named sweep, or of every sweep: its axes, its state and its metrics."""
    import pandas as pd

    from mansu.sweeps.ranking import without_old_passes
    from mansu_tasks.store.artifacts import Store
    from mansu_tasks.store.sweep_tables import load_tables

    tables = load_tables(Store(store_url(store)).initialise(create=False), sweep)
    return pd.concat(map(without_old_passes, tables.values()), ignore_index=True)


def start_job(
    spec: JobSpec,
    base: JobConfig | str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
    on_step: StepListener | None,
) -> tuple[Path | str, Report]:
    """Returns the output folder and the report. Checks run cheapest first, each before the next heavy import."""
    config = build_config(spec.config, base, settings)
    quiet_defaults()
    from mansu.jobs.output import Output
    from mansu_tasks.store.artifacts import Store

    if isinstance(config, ForgetConfig) and config.queue:
        from mansu.jobs.forget.queue import next_request

        config, answered = next_request(config)
        if answered:
            return newest if "://" in (newest := str(config.after)) else Path(newest), answered
    dry_run = getattr(config, "dry_run", False)
    models = {key: attrgetter(key)(config) for key in spec.models}
    output = None if dry_run or config.out == NO_OUTPUT else Output(config.out, spec.name, config.store, models)
    config, inputs = spec.read(config, {})
    if dry_run and spec.preview:
        from mansu.jobs.run import make_context

        return NO_OUTPUT, spec.preview(
            config, make_context(config, Store(config.store), spec.open_base(config)), inputs
        )
    store = Store(config.store).initialise()
    checkpoint = spec.open_base(config)

    with prefect_session() as wait_for_server:
        from mansu.jobs.run import make_context, run_flow

        work = spec.prepare(config, make_context(config, store, checkpoint), inputs)
        # A model is written only after the long steps, which is too late to learn that it will not fit.
        with output.staging(work.room) if output else scratch_folder() as staging:
            wait_for_server()
            report = run_flow(spec, work, store, checkpoint, staging, on_step)
            return (
                (output.location, output.publish(staging, report))
                if output
                else (NO_OUTPUT, report | {"earlier_files": []})
            )
