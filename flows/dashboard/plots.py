"""The dashboard's charts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import altair as alt
from markupsafe import Markup

from mansu.dashboard.entries import Entry, Limits, strictest
from mansu.jobs.measures import Measure
from mansu_tasks.reports.charts import GREY, PALETTE, Levels, Point, dashed, data, intervals, styled, svg

PASSING, REGRESSED = "#d9f0df", "#9c1d16"


def _finite(*values: float) -> list[Any]:
    return [value if math.isfinite(value) else None for value in values]


def _named(entries: Sequence[Entry]) -> dict[str, Entry]:
    """The best, for which there are colours and shapes."""
    return {f"{entry.rank}. {entry.name}": entry for entry in entries[: len(PALETTE)]}


def _channels(names: Iterable[str]) -> dict[str, Any]:
    return styled(dict(zip(dict.fromkeys(names), PALETTE, strict=False)), columns=1)


def _limits(entries: Sequence[Entry], measure: Measure) -> list[Limits]:
    return [entry.limits[measure.column] for entry in entries if measure.column in entry.limits]


def _aims(limits: Sequence[Limits], measure: Measure) -> Levels:
    return [(aim, measure.aim_name) for aim in sorted({round(each.aim, 2) for each in limits}) if measure.aim_name]


def _levels(limits: Sequence[Limits], measure: Measure) -> Levels:
    return [*_aims(limits, measure), *((each, "limit") for each in strictest(limits) if each is not None)]


def _domain(values: Iterable[float], limits: Sequence[Limits]) -> tuple[float, float]:
    """It covers the values, the limits and the aim. What lies beyond it is drawn at its edge: an interval of two
    seeds, which can be very wide, or a wrecked model's rise in perplexity, which would squeeze the rest into a spot."""
    own = [*(min(value, 1) for value in values), *(each for limit in limits for each in limit if each is not None)]
    margin = 0.1 * max(max(own) - min(own), 0.05)
    return min(own) - margin, max(own) + margin


def _axis(measure: Measure, domain: tuple[float, float]) -> dict[str, Any]:
    scale = {"domain": list(domain), "nice": False, "clamp": True}
    return {"title": measure.label, "scale": scale, "axis": {"tickCount": 6}}


def trade_off(entries: Sequence[Entry], across: Measure, up: Measure) -> Markup | None:
    if not (entries := [entry for entry in entries if {across.column, up.column} <= entry.means.keys()]):
        return None
    axes, region = {}, dict[str, float]()
    for name, measure in (("x", across), ("y", up)):
        limits = _limits(entries, measure)
        start, end = _domain((entry.means[measure.column].value for entry in entries), limits)
        axes[name], (low, high) = _axis(measure, (start, end)), strictest(limits)
        region |= {name: start if low is None else low, f"{name}1": end if high is None else high}
    x, y = alt.X("x:Q", **axes["x"]), alt.Y("y:Q", **axes["y"])

    def row(entry: Entry, name: str = "") -> dict[str, Any]:
        values = _finite(*entry.means[across.column][:3], *entry.means[up.column][:3])
        # Each rank's number stands on another side of its mark, so that equal settings can both be read.
        beside = {"dx": 14 * math.cos(2.4 * entry.rank), "dy": 13 * math.sin(2.4 * entry.rank)}
        return dict(
            zip(("x", "x0", "x1", "y", "y0", "y1"), values, strict=True), series=name, rank=entry.rank, **beside
        )

    channels = _channels(named := _named(entries))
    base = data(row(entry, name) for name, entry in named.items()).encode(x, y, channels["color"])
    shaded = [region] * bool(_limits(entries, up) and region["y"] <= region["y1"])
    layers = [
        data(shaded).mark_rect(color=PASSING, opacity=0.8, stroke="#14602f").encode(x, y, x2="x1:Q", y2="y1:Q"),
        *dashed(_aims(_limits(entries, up), up)),
        data(map(row, entries[len(named) :])).mark_circle(color=GREY, size=25).encode(x, y),
        base.mark_rule(opacity=0.5).encode(x=alt.X("x0:Q", title=across.label), x2="x1:Q"),
        base.mark_rule(opacity=0.5).encode(y=alt.Y("y0:Q", title=up.label), y2="y1:Q"),
        base.mark_point(size=110, opacity=1, strokeWidth=2).encode(channels["shape"]),
        base.mark_text(dx=alt.expr("datum.dx"), dy=alt.expr("datum.dy"), fontWeight="bold").encode(text="rank:N"),
    ]
    return svg(f"{up.label} against {across.label.lower()}", *layers, height=220)


def by_format(entries: Sequence[Entry], measure: Measure, columns: Mapping[str, str]) -> Markup | None:
    """`columns` has each format's."""
    named, limits = _named([entry for entry in entries if measure.column in entry.means]), _limits(entries, measure)
    points = [
        Point(name, precision, *_finite(*entry.means[column][:3]))
        for precision, column in columns.items()
        for name, entry in named.items()
        if column in entry.means
    ]
    if not points:
        return None
    y = alt.Y("y:Q", **_axis(measure, _domain((point.y for point in points), limits)))
    marks = intervals(points, _channels(named), "Format", y)
    return svg(f"{measure.label} by format", *marks, *dashed(_levels(limits, measure)), height=220)


def over_time(
    points: Sequence[Point], regressed: Sequence[Point], measure: Measure, limits: Sequence[Limits]
) -> Markup:
    """The points are in the order of the runs that their `x` names."""
    channels = _channels(sorted(point.series for point in points))
    x = alt.X("x:N", title="Run", scale={"domain": list(dict.fromkeys(point.x for point in points))})
    y = alt.Y("y:Q", **_axis(measure, _domain((point.y for point in points), limits)))
    base = data(point._asdict() for point in points).encode(x, y, channels["color"])
    rings = data(point._asdict() for point in regressed).encode(x, y)
    return svg(
        f"{measure.label} over the sweep's runs",
        base.mark_line(strokeWidth=1.5),
        base.mark_point(filled=True, size=55, opacity=1).encode(channels["shape"]),
        *dashed(_levels(limits, measure)),
        rings.mark_point(size=330, color=REGRESSED, opacity=1),
        rings.mark_text(text="regression", dy=-17, color=REGRESSED, fontWeight="bold"),
        height=150,
    )
