"""The page of one cell or single run, and its stored report."""

from contextlib import suppress

from starlette.responses import HTMLResponse, Response

from mansu.dashboard.progress import Progress
from mansu.dashboard.runs import Run
from mansu.dashboard.view import View
from mansu.jobs import JOBS
from mansu.sweeps.ranking import labels
from mansu_core.errors import InputError
from mansu_core.evaluation.verdict import worst
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.sweep_tables import saved_table

#: Whoever can write to the store can write a report, so it is shown with no script and as another origin.
REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'"


def page(view: View, id: str) -> Response:
    run, (sweep, line) = Run.find(view.store, id), _in_sweep(view.store, view.query.get("sweep"), id)
    if not line:
        run.required()
    elif run.state == "waiting" and line["state"] in ("failed", "crashed", "cancelled"):
        # It ended before any worker could write its record.
        run = Run(view.store, id, line)
    scores = []
    if found := run.report:
        spec = JOBS[found["job"]]
        scores = [
            (each.label, check, worst(other["outcome"] for other in each.checks(found)))
            for each in (*spec.forgetting, *spec.damage)
            if (check := each.worst(found))
        ]
    damaged = not found and "done" in (run.state, line.get("state"))
    about = {"name": line.get("name"), "writes_models": found and JOBS[found["job"]].folders}
    return view.render("run", run=run, sweep=sweep, scores=scores, damaged=damaged, **about)


def _in_sweep(store: Store, name: str | None, cell: str) -> tuple[Progress | None, dict[str, str]]:
    """The sweep that the URL names, and the cell's line if it is in that sweep's latest run."""
    with suppress(InputError):
        if name:
            table = saved_table(store, name)
            own = table[table["cell"] == cell]
            own = own[["state", "reason", "link"]].assign(name=labels(own, table.attrs["axes"]))
            return Progress(store, table, {}), dict(own.iloc[0].dropna()) if len(own) else {}
    return None, {}


def report(view: View, id: str) -> Response:
    if not (result := view.store.find(Run.find(view.store, id).key)) or "report.html" not in result.checksums:
        raise InputError("Its report is missing from the store, or damaged. Run the job or its sweep again.")
    return HTMLResponse(view.store.read(result, "report.html"), headers={"Content-Security-Policy": REPORT_POLICY})
