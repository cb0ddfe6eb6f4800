"""`mansu deploy`: registers work pools and deployments with a Prefect server. Doing it again updates them."""

from pathlib import Path
from typing import Any

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate, WorkPoolUpdate
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError

from mansu.config import store_url
from mansu.flow_runs import prefect_errors
from mansu.runtime import check_server, require_server
from mansu.sweeps.deployments import ENVIRONMENT, cell_deployment, end_when_silent, fail_when_late, sweep_tag
from mansu.sweeps.flow import FLOW
from mansu.sweeps.planning import plan_sweep
from mansu_core.data.reading.files import read_text
from mansu_core.data.reading.nested import parse_json
from mansu_core.errors import InputError
from mansu_tasks.store.artifacts import Store


def deploy(pool: str, kind: str, template: str | None, schedule: str | None, cron: str, store: str | None) -> int:
    if kind != "process" and not template:
        raise InputError(f"A {kind} pool needs --template, such as deployments/{kind}.json.")
    try:
        job: dict[str, Any] = parse_json(read_text(Path(template))) if template else {}
        cells, timetable = WorkPoolCreate(name=pool, type=kind, base_job_template=job), CronSchedule(cron=cron)
    except ValidationError as error:
        raise InputError(f"Bad {error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None
    except ValueError as error:
        raise InputError(f"{template} is not valid JSON: {error}.") from None
    sweep = plan_sweep(schedule, store) if schedule else None
    require_server()
    check_server()
    Store(sweep.store if sweep else store_url(store)).initialise()
    with prefect_errors(), get_client(sync_client=True) as client:
        _register(client, cells)
        end_when_silent(client, cell_deployment(client, pool), f"A cell on the pool {pool}", StateType.CRASHED)
        print(f"The pool {pool} runs cells. Start a worker for each GPU: prefect worker start --pool {pool} --limit 1")
        if not sweep:
            return 0
        # A pool of its own, so that a sweep which waits for its cells never holds a slot that they need.
        control = f"{pool}-control"
        _register(client, WorkPoolCreate(name=control, type="process"))
        name = sweep.table.attrs["name"]
        deployment = client.create_deployment(
            client.create_flow_from_name(FLOW),
            name,
            tags=[sweep_tag(name)],
            work_pool_name=control,
            entrypoint="mansu.sweeps.flow.scheduled_sweep",
            parameters={"file": str(Path(str(schedule)).resolve()), "store": sweep.store, "pool": pool},
            schedules=[DeploymentScheduleCreate(schedule=timetable)],
            job_variables={"env": ENVIRONMENT, "working_dir": str(Path.cwd())},
            enforce_parameter_schema=False,
        )
        end_when_silent(client, deployment, f"The sweep {name}", StateType.FAILED)
        fail_when_late(client, deployment, f"The sweep {name}", control)
        print(f"{schedule} runs at `{cron}` (UTC). Where its files are: prefect worker start --pool {control}")
    return 0


def _register(client: SyncPrefectClient, pool: WorkPoolCreate) -> None:
    """A pool that exists keeps its limit, and its template unless another is given."""
    try:
        existing = client.read_work_pool(pool.name)
    except ObjectNotFound:
        template = pool.base_job_template or ProcessWorker.get_default_base_job_template()
        client.create_work_pool(pool.model_copy(update={"base_job_template": template}))
        return
    if existing.type != pool.type:
        raise InputError(f"The pool {pool.name} exists already, with the type {existing.type}.")
    if pool.base_job_template:
        client.update_work_pool(pool.name, WorkPoolUpdate(base_job_template=pool.base_job_template))
