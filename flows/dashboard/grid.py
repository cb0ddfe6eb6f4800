"""A sweep's cells as tiles. One axis runs across, and each combination of the others is a row."""

from itertools import groupby
from typing import NamedTuple

import pandas as pd
from pandas.api.types import is_numeric_dtype
from starlette.responses import Response

from mansu.dashboard.progress import Progress
from mansu.dashboard.view import OUTCOMES, View
from mansu.jobs import JOBS
from mansu.sweeps.ranking import labels, measures_in, outcomes, with_measures
from mansu_tasks.reports.numbers import number
from mansu_tasks.store.sweep_tables import metric_columns

TILES_A_PAGE = 500


class Tile(NamedTuple):
    row: str
    name: str
    cell: str
    outcome: str
    #: The chosen figure, or the step that a cell is at.
    detail: str


def page(view: View, name: str) -> Response:
    sweep = Progress.of(view.store, name)
    table, spec, axes = (
        with_measures(view.store, sweep.table),
        JOBS[sweep.table.attrs["job"]],
        sweep.table.attrs["axes"],
    )
    figures = {each.column: each.label for each in measures_in(table, (*spec.forgetting, *spec.damage))}
    figures |= {column: column for column in metric_columns(table) if column not in figures}
    figure = view.chosen("figure", [*figures, ""])
    across = view.chosen("across", [*["seed"] * ("seed" in axes), *reversed(axes), ""])
    table = view.filtered(table)
    if wanted := view.query.get("outcome"):
        table = table[outcomes(table) == wanted]
    rows = labels(table, [axis for axis in axes if axis != across])
    shown = view.page(len(table), TILES_A_PAGE)
    table = table.iloc[rows.factorize()[0].argsort(kind="stable")[shown.rows]]
    details = table["step"].fillna("").astype(str)
    if figure:
        details = details.where(table[figure].isna(), table[figure].map(_short))
    # A name says enough alone, and a number needs its axis.
    names = labels(table, [across] if across else [])
    names = names if not across or is_numeric_dtype(table[across]) else table[across]
    columns = rows[table.index], names, table["cell"], outcomes(table), details
    tiles = [(row, list(own)) for row, own in groupby(map(Tile, *columns), lambda tile: tile.row)]
    choices = {"figures": figures, "figure": figure, "across": across, "axes": {axis: axis for axis in axes}}
    choices["outcomes"] = {"": "all"} | {key: text for key, (_, text) in OUTCOMES.items()}
    return view.render("grid", sweep=sweep, tiles=tiles, page=shown, **choices)


def _short(value: float) -> str:
    return "" if pd.isna(value) else number(int(value) if float(value).is_integer() and abs(value) < 1e5 else value)
