"""The deployment that runs cells, and the automations that end a flow run which would otherwise hang for ever."""

from contextlib import suppress
from datetime import timedelta
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import StateType
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import ObjectNotFound

from mansu.runtime import NO_TELEMETRY
from mansu.sweeps.cell import FLOW
from mansu_tasks.store.leases import patience_seconds

#: Prefect's shortest interval between a flow run's heartbeats.
HEARTBEAT_SECONDS = 30
ENVIRONMENT = NO_TELEMETRY | {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS)}
ENDINGS = ("Completed", "Failed", "Crashed", "Cancelled", "Cancelling", "AwaitingRetry")


def sweep_tag(name: str) -> str:
    return f"mansu-sweep:{name}"


def cell_deployment(client: SyncPrefectClient, pool: str) -> UUID:
    """One that exists is left as it is, with whatever its owner has changed."""
    with suppress(ObjectNotFound):
        return client.read_deployment_by_name(f"{FLOW}/{pool}").id
    return client.create_deployment(
        client.create_flow_from_name(FLOW),
        pool,
        work_pool_name=pool,
        entrypoint="mansu.sweeps.cell.run_cell",
        job_variables={"env": ENVIRONMENT},
        enforce_parameter_schema=False,
    )


def end_when_silent(client: SyncPrefectClient, deployment: UUID, name: str, state: StateType) -> None:
    """A run whose machine has gone would stay Running, and keep its place in any concurrency limit."""
    message = "Its heartbeat stopped: its process died, or its machine was restarted. Finished steps are kept."
    action = ChangeFlowRunState(name=None, state=state, message=message, force=False)
    _automate(client, deployment, f"{name} has no heartbeat", "heartbeat", ("heartbeat", *ENDINGS), action)


def fail_when_late(client: SyncPrefectClient, deployment: UUID, name: str, pool: str) -> None:
    message = f"No worker of the pool {pool} took it. Start one: prefect worker start --pool {pool}"
    action = ChangeFlowRunState(name=None, state=StateType.FAILED, message=message, force=False)
    _automate(client, deployment, f"{name} has no worker", "Late", ("Pending", "Running", *ENDINGS), action)


def _automate(
    client: SyncPrefectClient,
    deployment: UUID,
    name: str,
    after: str,
    expected: tuple[str, ...],
    action: ChangeFlowRunState,
) -> None:
    """Acts on a run of the deployment if none of the `expected` events follows the event `after`."""
    # A deployment that an earlier release registered has Prefect's default heartbeat.
    own = client.read_deployment(deployment).job_variables or {}
    beat = int(own.get("env", {}).get("PREFECT_FLOWS_HEARTBEAT_FREQUENCY", 180))
    trigger = EventTrigger(
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related={"prefect.resource.id": f"prefect.deployment.{deployment}"},
        after={f"prefect.flow-run.{after}"},
        expect={f"prefect.flow-run.{event}" for event in expected},
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        within=timedelta(seconds=max(patience_seconds(), 2 * beat)),
    )
    automation = AutomationCore(name=name, trigger=trigger, actions=[action])
    if existing := client.read_automations_by_name(name):
        client.update_automation(existing[0].id, automation)
    else:
        client.create_automation(automation)
