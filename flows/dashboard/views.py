"""The dashboard's charts and tables, from a sweep's table alone. They are drawn by the reports' own chart code."""

from collections.abc import Sequence

import pandas as pd
from markupsafe import Markup

from mansu_core.evaluation.statistics import mean_of_runs
from mansu_tasks.reports.charts import Dot, HeatMap, Scatter, Tile, shade
from mansu_tasks.store.sweep_tables import STATES

COLOURS = {
    **dict(zip(STATES, ("#eceff2", "#bcdcf5", "#b9e2c6", "#f3b8b3", "#f6d3a1", "#d9d4e7"), strict=True)),
    **{"pass": "#b9e2c6", "fail": "#f3b8b3", "inconclusive": "#f6e7b0"},
}


def labels(table: pd.DataFrame, axes: Sequence[str]) -> list[str]:
    return [
        ", ".join(f"{axis} {value}" for axis, value in zip(axes, row, strict=True))
        for row in table[list(axes)].astype(str).to_numpy()
    ]


def grid(table: pd.DataFrame, axes: Sequence[str], across: str | None, colour: str) -> Markup:
    """A tile for each cell: one axis runs across, and each combination of the others is a row."""
    rows, columns = (
        labels(table, part) for part in ([axis for axis in axes if axis != across], [across] if across else [])
    )
    row_of, column_of = ({name: n for n, name in enumerate(dict.fromkeys(names))} for names in (rows, columns))
    values = table[colour]
    span = None if colour in ("state", "verdict") else (values.min(), values.max())

    def tile(cell: str, state: str, value: object, reason: object) -> Tile:
        title = f"{cell[:10]}: {reason if isinstance(reason, str) else state}"
        if state == "done" and span and isinstance(value, float) and pd.notna(value):
            return Tile(shade(value, *span), [f"{value:.3f}"], title)
        word = value if isinstance(value, str) else state
        return Tile("#ffffff" if span and word == "done" else COLOURS.get(word, "#ffffff"), [word], title)

    tiles = map(tile, table["cell"], table["state"], values, table["reason"])
    placed = {(row_of[row], column_of[column]): each for row, column, each in zip(rows, columns, tiles, strict=True)}
    return HeatMap(list(row_of), list(column_of), placed, f"Cells by {colour}").svg(scaled=False)


def scatter(table: pd.DataFrame, axes: Sequence[str], by: str | None, x: str, y: str, diagonal: bool) -> Markup | None:
    if not {x, y} <= set(table.columns) or (table := table.dropna(subset=[x, y])).empty:
        return None
    groups: dict[str, list[Dot]] = {}
    for group, name, across, up in zip(
        labels(table, [by] if by else []), labels(table, axes), table[x], table[y], strict=True
    ):
        groups.setdefault(group or "cells", []).append(Dot(across, up, f"({name})"))
    return Scatter(groups, x, y, diagonal=diagonal).svg()


def over_seeds(table: pd.DataFrame, axes: Sequence[str], metric: str) -> pd.DataFrame:
    """Equal cells count once, since they are one run."""
    others = [axis for axis in axes if axis != "seed"]
    done = table.dropna(subset=[metric]).drop_duplicates([*others, "cell"])
    groups = done.groupby(others, sort=False) if others else [((), done)]
    lines = [(*key, *mean_of_runs(group[metric].tolist())) for key, group in groups if len(group)]
    return pd.DataFrame(lines, columns=[*others, "mean", "low", "high", "seeds"])
