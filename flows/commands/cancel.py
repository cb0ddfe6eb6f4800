"""`mansu cancel`."""

import time

from prefect.settings import get_current_settings

from mansu.flow_runs import prefect_errors
from mansu.runtime import check_server, require_server
from mansu.sweeps.cancelling import ask_to_stop, cancel_flow_runs, ended_as_cancelled, unfinished
from mansu.sweeps.definition import locate
from mansu_core.errors import MansuError
from mansu_tasks.store.sweep_tables import refreshed, saved_table

#: Prefect's workers give a run 30 s to end before they kill it.
WAIT_SECONDS = 90


def cancel(name: str, store: str | None) -> int:
    name, opened = locate(name, store)
    table = refreshed(opened, saved_table(opened, name))
    if not unfinished(table) or (table.attrs["ended"] and not (table["state"] == "running").any()):
        print(f"The sweep {name} is not running.")
        return 0
    ask_to_stop(opened, table)
    # Its own process would do this too, but may have been stopped.
    if table.attrs.get("pool", get_current_settings().api.url):
        require_server()
        check_server()
        with prefect_errors():
            cancel_flow_runs(opened, unfinished(table))
    deadline = time.monotonic() + WAIT_SECONDS
    while running := int((refreshed(opened, table)["state"] == "running").sum()):
        if time.monotonic() > deadline:
            raise MansuError(f"{running} cells were told to stop, and are still running. `mansu status` lists them.")
        time.sleep(1)
    # A run that has started since is not this command's to end.
    if (latest := saved_table(opened, name)).attrs.get("run") == table.attrs.get("run"):
        table = ended_as_cancelled(opened, latest) if "run" in latest.attrs else latest
    count = (table["state"] == "cancelled").sum()
    print(f"Cancelled {count} cells of {name}. Finished steps are kept: run the sweep again to go on.")
    return 0
