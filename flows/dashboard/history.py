"""A sweep over its runs: its figures over time, its regressions, and what changed from one run to the next."""

from collections.abc import Sequence
from datetime import datetime
from itertools import compress, islice

import pandas as pd
from markupsafe import Markup
from starlette.responses import Response

from mansu.dashboard import plots
from mansu.dashboard.entries import limits_in
from mansu.dashboard.progress import Progress
from mansu.dashboard.view import View, counts_of
from mansu.jobs import JOBS
from mansu.sweeps.gate import regressions
from mansu.sweeps.history import changes
from mansu.sweeps.ranking import labels, measures_in, setting_axes, stored_report, with_measures
from mansu_tasks.reports.charts import PALETTE, Point
from mansu_tasks.store.sweep_tables import sweep_history

RUNS, CHANGES = 30, 10


def _tables(view: View, name: str) -> list[pd.DataFrame]:
    return [with_measures(view.store, view.filtered(table)) for table in sweep_history(view.store, name, RUNS)]


def page(view: View, name: str) -> Response:
    tables = _tables(view, name)
    runs = [
        {
            "started": table.attrs.get("started"),
            "counts": counts_of(table),
            "regressions": regressions(table),
            # One more than is shown, to tell that there are more.
            "changes": None if earlier is None else list(islice(changes(view.store, earlier, table), CHANGES + 1)),
        }
        for earlier, table in zip([None, *tables], tables, strict=False)
    ]
    charts = _charts(view, tables, None)
    return view.render("history", sweep=Progress.of(view.store, name), runs=runs, charts=charts, most=CHANGES)


def trend(view: View, name: str) -> Response:
    """For the overview: the first measure of forgetting and the first of damage."""
    return view.render("trend", name=name, charts=_charts(view, _tables(view, name), 1))


def _charts(view: View, tables: Sequence[pd.DataFrame], most: int | None) -> list[Markup]:
    """A line for each setting, as the mean of its seeds. Those that regressed are the first to be given one."""
    if len(tables) < 2:
        return []
    spec, runs = JOBS[tables[-1].attrs["job"]], []
    for number, table in enumerate(tables, start=1):
        day = f": {datetime.fromisoformat(table.attrs['started']):%b %d}" if "started" in table.attrs else ""
        worse = table["cell"].isin([each["cell"] for each in regressions(table)])
        own = table.filter(["cell", *(each.column for each in (*spec.forgetting, *spec.damage))])
        series = labels(table, setting_axes(table)).replace("", "every seed")
        runs.append(own.assign(x=f"{number}{day}", series=series, worse=worse))
    cells = pd.concat(runs, ignore_index=True)
    names = cells[::-1].sort_values("worse", ascending=False, kind="stable")["series"].unique()[: len(PALETTE)]
    cells, charts = cells[cells["series"].isin(names)], []
    for measure in (each for own in (spec.forgetting, spec.damage) for each in measures_in(cells, own)[:most]):
        measured = cells.dropna(subset=measure.column)
        means = measured.groupby(["series", "x"], sort=False).agg(y=(measure.column, "mean"), worse=("worse", "any"))
        points = [Point(*row) for row in means["y"].reset_index().itertuples(index=False)]
        limits = limits_in(stored_report(view.store, measured["cell"].iloc[-1])).get(measure.column)
        charts.append(
            plots.over_time(points, list(compress(points, means["worse"])), measure, [limits] if limits else [])
        )
    return charts
