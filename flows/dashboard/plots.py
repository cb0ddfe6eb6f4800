"""The dashboard's charts."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt
from markupsafe import Markup

from mansu.dashboard.entries import Entry, Limits, strictest
from mansu.jobs.measures import Measure
from mansu_tasks.reports.charts import PALETTE, Point, data, dots, level, styled, svg

PASSING, REGRESSED = "#d9f0df", "#9c1d16"


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _named(entries: Sequence[Entry]) -> dict[str, Entry]:
    """The best, for which there are colours and shapes."""
    return {f"{entry.rank}. {entry.name}": entry for entry in entries[: len(PALETTE)]}


def _limits(entries: Sequence[Entry], measure: Measure) -> list[Limits]:
    return [entry.limits[measure.column] for entry in entries if measure.column in entry.limits]


def _aims(limits: Sequence[Limits], measure: Measure) -> list[tuple[float, str]]:
    return [(aim, measure.aim_name) for aim in sorted({round(each.aim, 2) for each in limits}) if measure.aim_name]


def _axis(entries: Sequence[Entry], measure: Measure) -> tuple[alt.Scale, float, float]:
    """A scale that covers the means, the limits and the aim, and the part of it that meets the limits. The interval
    of two seeds can be very wide, so it is cut at the edge."""
    limits = _limits(entries, measure)
    low, high = strictest(limits)
    values = [entry.means[measure.column].value for entry in entries] + [each.aim for each in limits]
    values += [each for each in (low, high) if each is not None]
    margin = 0.12 * min(2.0, max(max(values) - min(values), 0.05))
    start, end = min(values) - margin, max(values) + margin
    # A wrecked model's rise in perplexity would otherwise squeeze every other into one spot.
    kind: dict[str, Any] = {"type": "symlog", "constant": 0.1} if end > 10 else {}
    scale = alt.Scale(domain=[start, end], nice=False, zero=False, clamp=True, **kind)
    return scale, start if low is None else low, end if high is None else high


def trade_off(entries: Sequence[Entry], across: Measure, up: Measure) -> Markup | None:
    if not (entries := [entry for entry in entries if {across.column, up.column} <= entry.means.keys()]):
        return None
    (x_scale, left, right), (y_scale, bottom, top) = _axis(entries, across), _axis(entries, up)
    x, y = alt.X("x:Q", title=across.label, scale=x_scale), alt.Y("y:Q", title=up.label, scale=y_scale)
    if (end := x_scale["domain"][1]) > 10:
        x = x.axis(values=[0, *(10**n for n in range(-1, min(300, int(math.log10(end))) + 1))], format="~g")

    def row(entry: Entry, name: str = "") -> dict[str, Any]:
        means = {"x": entry.means[across.column], "y": entry.means[up.column]}
        parts = {
            f"{axis}{part}": _finite(mean[n]) for axis, mean in means.items() for n, part in enumerate(("", "0", "1"))
        }
        # Each rank's number stands on another side of its mark, so that equal settings can both be read.
        angle = 2.4 * entry.rank
        return parts | {"series": name, "rank": entry.rank, "dx": 14 * math.cos(angle), "dy": 13 * math.sin(angle)}

    named = _named(entries)
    channels = styled(dict(zip(named, PALETTE, strict=False)), columns=1)
    base = data(row(entry, name) for name, entry in named.items()).encode(x, y, color=channels["color"])
    region = [{"x": left, "x1": right, "y": bottom, "y1": top}] * bool(_limits(entries, up) and bottom <= top)
    layers = [
        data(region).mark_rect(color=PASSING, opacity=0.8, stroke="#14602f").encode(x, y, x2="x1:Q", y2="y1:Q"),
        *(part for each in _aims(_limits(entries, up), up) for part in level(*each)),
        data(map(row, entries[len(named) :])).mark_circle(color="#8d97a2", size=25).encode(x, y),
        base.mark_rule(opacity=0.5).encode(x=alt.X("x0:Q", title=across.label), x2="x1:Q"),
        base.mark_rule(opacity=0.5).encode(y=alt.Y("y0:Q", title=up.label), y2="y1:Q"),
        base.mark_point(size=110, opacity=1, strokeWidth=2).encode(shape=channels["shape"]),
        base.mark_text(dx=alt.expr("datum.dx"), dy=alt.expr("datum.dy"), fontWeight="bold").encode(text="rank:N"),
    ]
    return svg(f"{up.label} against {across.label.lower()}", *layers, height=240)


def by_format(entries: Sequence[Entry], measure: Measure, columns: Mapping[str, str]) -> Markup | None:
    """`columns` has each format's."""
    named, limits = _named([entry for entry in entries if measure.column in entry.means]), _limits(entries, measure)
    points = [
        Point(
            name,
            precision,
            mean.value,
            _finite(max(mean.low, mean.value - 0.25)),
            _finite(min(mean.high, mean.value + 0.25)),
        )
        for precision, column in columns.items()
        for name, entry in named.items()
        if (mean := entry.means.get(column))
    ]
    levels = [*_aims(limits, measure), *((each, "limit") for each in strictest(limits) if each is not None)]
    colours = dict(zip(named, PALETTE, strict=False))
    return dots(points, colours, "Format", measure.label, levels, columns=1, height=240) if points else None


def over_time(points: Sequence[Point], regressed: Sequence[Point], measure: Measure, limits: Limits | None) -> Markup:
    """`x` names each run of the sweep, from the first."""
    names = dict(zip(dict.fromkeys(point.series for point in points), PALETTE, strict=False))
    channels, runs = (
        styled(names, columns=1),
        sorted({str(point.x) for point in points}, key=lambda x: int(x.split(":")[0])),
    )
    x, y = alt.X("x:N", title="Run", sort=runs), alt.Y("y:Q", title=measure.label).axis(tickCount=5, format="~g")
    base = data(point._asdict() for point in points if point.series in names).encode(x, y, color=channels["color"])
    rings = data(point._asdict() for point in regressed if point.series in names).encode(x, y)
    levels = (
        [*_aims([limits], measure), *((each, "limit") for each in limits[1:] if each is not None)] if limits else []
    )
    return svg(
        f"{measure.label} over the sweep's runs",
        base.mark_line(strokeWidth=1.5),
        base.mark_point(filled=True, size=55, opacity=1).encode(shape=channels["shape"]),
        *(part for each in levels for part in level(*each)),
        rings.mark_point(size=330, color=REGRESSED, opacity=1),
        rings.mark_text(text="regression", dy=-17, color=REGRESSED, fontWeight="bold"),
        height=150,
    )
