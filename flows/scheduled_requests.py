"""The flow that a schedule runs for a queue of requests. Prefect is told the config's path, and no name."""

from importlib.metadata import version
from typing import Any

from prefect import flow
from prefect.states import Cancelled, Completed, Failed, State

from mansu.api import forget
from mansu_core.digests import sha256
from mansu_tasks.failures import without_rows
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.leases import LEASE, lease

FLOW = "mansu-requests"


@flow(name=FLOW, version=version("mansu"), persist_result=False)
@without_rows
def scheduled_requests(file: str, store: str) -> State[Any]:
    """It fails for as long as the newest request has not passed."""
    with lease(Store(store).initialise(), f"sweeps/requests-{sha256(file.encode())[:16]}.{LEASE}") as held:
        if not held:
            return Cancelled(message="The run before it is still going.")
        result = forget(file, store=store, queue=True)
    ending = Completed if result.verdict == "pass" else Failed
    return ending(message=f"The newest request is in {result.out}. Verdict: {result.verdict}.")
