"""A single run, from its settings to its output folder. Checks run cheapest first, before each heavy import."""

import os
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

from mansu.config import JobConfig
from mansu.jobs.spec import JobSpec, Report, StepListener
from mansu.loading import build_config
from mansu.runtime import prefect_session, quiet_defaults


def start_job(
    spec: JobSpec,
    base: JobConfig | str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
    on_step: StepListener | None,
) -> tuple[Path | str, Report]:
    """Returns the output folder and the report."""
    config = build_config(spec.config, base, settings)
    quiet_defaults()
    from mansu.jobs.output import Output
    from mansu_tasks.store.artifacts import Store

    output = Output(config.out, spec.name, config.store, {key: attrgetter(key)(config) for key in spec.models})
    config, inputs = spec.read(config, {})
    store = Store(config.store).initialise()
    checkpoint = spec.open_base(config)
    with prefect_session() as wait_for_server:
        from mansu.jobs.run import make_context, run_flow

        work = spec.prepare(config, make_context(config, store, checkpoint), inputs)
        # A model is written only after the long steps, which is too late to learn that it will not fit.
        with output.staging(work.room) as staging:
            wait_for_server()
            return output.location, output.publish(staging, run_flow(spec, work, store, checkpoint, staging, on_step))
