"""The Python call. Checks run cheapest first, and each heavy import waits until those before it pass."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mansu.config import UnlearnConfig, build_config
from mansu.inputs import read_inputs
from mansu.output import check_output_folder, staging_folder

if TYPE_CHECKING:
    import pandas as pd

StepListener = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class UnlearnResult:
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
    def model_dir(self) -> Path:
        return self.out / "model"

    @property
    def metrics(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_parquet(self.out / "metrics.parquet")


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
    config = build_config(config, settings)
    out = Path(config.out)
    check_output_folder(out, config.model, config.store)
    inputs = read_inputs(config)

    from mansu.runtime import prefect_session, quiet_defaults

    quiet_defaults()
    from mansu_core.checkpoint import open_checkpoint
    from mansu_tasks.store import Store

    Store(config.store).initialise()
    checkpoint = open_checkpoint(config.model, config.revision, config.allow_pickle)
    with prefect_session() as wait_for_server:
        from mansu.preparation import prepare
        from mansu.unlearn_flow import run_flow

        plan = prepare(config, checkpoint, inputs)
        with staging_folder(out) as staging:
            wait_for_server()
            report = run_flow(plan, staging, on_step)
    return UnlearnResult(out, report)
