"""`mansu deploy`: registers work pools and deployments with a Prefect server. Doing it again updates them."""

from pathlib import Path
from typing import Any, NamedTuple

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate, WorkPoolUpdate
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError

from mansu.config import store_url
from mansu.flow_runs import prefect_errors
from mansu.jobs.forget.config import ForgetConfig
from mansu.loading import build_config
from mansu.runtime import check_server, require_server
from mansu.scheduled_requests import scheduled_requests
from mansu.sweeps.deployments import ENVIRONMENT, cell_deployment, end_when_silent, fail_when_late, sweep_tag
from mansu.sweeps.flow import scheduled_sweep
from mansu.sweeps.planning import plan_sweep
from mansu_core.data.reading.files import read_text
from mansu_core.data.reading.nested import parse_json
from mansu_core.errors import InputError
from mansu_tasks.store.artifacts import Store


class Scheduled(NamedTuple):
    flow: Flow[..., Any]
    #: The deployment's name, and what its automations call it.
    name: str
    title: str
    pool: str
    #: Beside the file's path.
    parameters: dict[str, str]
    tags: list[str]


def deploy(
    pool: str, kind: str, template: str | None, schedule: str | None, requests: str | None, cron: str, store: str | None
) -> int:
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
    queue = (
        build_config(ForgetConfig, requests, {"queue": True} | ({"store": store} if store else {}))
        if requests
        else None
    )
    require_server()
    check_server()
    Store(sweep.store if sweep else store_url(queue.store if queue else store)).initialise()
    with prefect_errors(), get_client(sync_client=True) as client:
        _register(client, cells)
        end_when_silent(client, cell_deployment(client, pool), f"A cell on the pool {pool}", StateType.CRASHED)
        print(f"The pool {pool} runs cells. Start a worker for each GPU: prefect worker start --pool {pool} --limit 1")
        if sweep and schedule:
            name, given = sweep.table.attrs["name"], {"store": sweep.store, "pool": pool}
            # A pool of its own, so that a sweep which waits for its cells never holds a slot that they need.
            own = Scheduled(scheduled_sweep, name, f"The sweep {name}", f"{pool}-control", given, [sweep_tag(name)])
            _schedule(client, own, schedule, timetable)
        if queue and requests:
            name, given = Path(requests).stem, {"store": store_url(queue.store)}
            own = Scheduled(scheduled_requests, name, f"The queue {name}", f"{pool}-requests", given, [])
            _schedule(client, own, requests, timetable)
    return 0


def _schedule(client: SyncPrefectClient, scheduled: Scheduled, file: str, timetable: CronSchedule) -> None:
    flow, name, title, pool, parameters, tags = scheduled
    _register(client, WorkPoolCreate(name=pool, type="process"))
    deployment = client.create_deployment(
        client.create_flow_from_name(flow.name),
        name,
        tags=tags,
        work_pool_name=pool,
        entrypoint=f"{flow.fn.__module__}.{flow.fn.__name__}",
        parameters={"file": str(Path(file).resolve()), **parameters},
        schedules=[DeploymentScheduleCreate(schedule=timetable)],
        job_variables={"env": ENVIRONMENT, "working_dir": str(Path.cwd())},
        enforce_parameter_schema=False,
    )
    end_when_silent(client, deployment, title, StateType.FAILED)
    fail_when_late(client, deployment, title, pool)
    print(f"{file} runs at `{timetable.cron}` (UTC). Where its files are: prefect worker start --pool {pool}")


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
