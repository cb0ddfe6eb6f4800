"""Altair charts as inline SVG, which needs no script, font or file of its own.

Series differ in shape, dashes or lightness as well as in hue. Names go into a chart as data, and never as a field.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import altair as alt
import vl_convert
from markupsafe import Markup

GREY, BLUE, ORANGE, INK = "#8d97a2", "#17588f", "#d9822b", "#1c2530"
PALETTE = (BLUE, ORANGE, "#1d7a46", "#8e5bb5", "#b3261e", "#17a2b8", "#8c6d31", GREY)
SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-right", "triangle-left")
STYLE = {
    "view": {"stroke": None, "continuousWidth": 300, "continuousHeight": 180},
    "axis": {"labelFontSize": 11, "titleFontWeight": "normal", "titleFontSize": 12, "gridColor": "#e9ecef"},
    "axisX": {"labelAngle": 0, "labelOverlap": True, "labelSeparation": 6},
    "legend": {"orient": "bottom", "title": None, "labelFontSize": 12, "labelLimit": 320, "symbolOpacity": 1},
    "aria": False,
}
#: Each series' colour by its name, in the order of the legend.
Colours = Mapping[str, str]
#: Values on the y axis, each with its name.
Levels = Sequence[tuple[float, str]]


class Point(NamedTuple):
    series: str
    x: float | str
    y: float
    low: float | None = None
    high: float | None = None


def data(rows: Iterable[Mapping[str, Any]]) -> alt.Chart:
    return alt.Chart({"values": list(rows)})


def styled(colours: Colours, columns: int = 3) -> dict[str, Any]:
    """The colour and shape of the field `series`."""
    legend = alt.Legend(columns=columns) if len(colours) > 1 or columns == 1 else None
    return {
        "color": alt.Color("series:N", legend=legend).scale(domain=list(colours), range=list(colours.values())),
        "shape": alt.Shape("series:N", legend=legend).scale(domain=list(colours), range=SHAPES),
    }


def dashed(levels: Levels) -> list[alt.Chart]:
    """Lines across a chart, each with its name beside it."""
    base = data({"y": value, "name": name} for value, name in levels).encode(y="y:Q")
    names = base.mark_text(align="left", dx=4, color=INK).encode(x=alt.value("width"), text="name:N")
    return [base.mark_rule(strokeDash=[5, 3], color=INK), names] if levels else []


def _base(points: Sequence[Point], colours: Colours, x: alt.X, y_title: str) -> alt.Chart:
    channels = {"x": x, "y": alt.Y("y:Q", title=y_title).axis(tickCount=5), "color": styled(colours)["color"]}
    return data(point._asdict() for point in points).encode(**channels)


def intervals(
    points: Sequence[Point], channels: Mapping[str, Any], x_title: str, y: alt.Y
) -> tuple[alt.Chart, alt.Chart]:
    """Each series' marks side by side in each category, and their intervals."""
    offset = alt.XOffset("series:N", sort=list(dict.fromkeys(point.series for point in points)))
    base = data(point._asdict() for point in points)
    base = base.encode(alt.X("x:N", title=x_title, sort=None), y, offset, channels["color"])
    marks = base.mark_point(filled=True, size=70, opacity=1).encode(channels["shape"])
    return marks, base.mark_rule().encode(y=alt.Y("low:Q", title=y["title"]), y2="high:Q")


def dots(points: Sequence[Point], colours: Colours, x_title: str, y_title: str, levels: Levels = ()) -> Markup:
    marks = intervals(points, styled(colours), x_title, alt.Y("y:Q", title=y_title, axis={"tickCount": 5}))
    return svg(f"{y_title} by {x_title}", *marks, *dashed(levels))


def lines(points: Sequence[Point], colours: Colours, x_title: str, y_title: str) -> Markup:
    base = _base(
        points, colours, alt.X("x:Q", title=x_title).axis(tickMinStep=1, format="d").scale(zero=False), y_title
    )
    marks = [base.mark_point(filled=True, size=45, opacity=1).encode(**styled(colours))] * (len(points) < 60)
    return svg(f"{y_title} by {x_title}", base.mark_line(strokeWidth=1.5), *marks)


def bars(points: Sequence[Point], colours: Colours, x_title: str, y_title: str) -> Markup:
    return svg(
        f"{y_title} by {x_title}", _base(points, colours, alt.X("x:O", title=x_title, sort=None), y_title).mark_bar()
    )


def svg(title: str, *layers: alt.Chart, width: int = 300, height: int = 180) -> Markup:
    """It shrinks to the width that it is given."""
    spec = alt.layer(*layers, width=width, height=height).to_dict(validate=False) | {"config": STYLE}
    opening, _, rest = _drawn(json.dumps(spec)).partition(">")
    box = opening.partition('viewBox="')[2].partition('"')[0]
    return Markup('<svg viewBox="{}" role="img" aria-label="{}">').format(box, title) + Markup(rest)


def warm_up() -> None:
    """The renderer takes a second to start, which a server spends before its first request."""
    bars([Point("", 0, 0)], {"": BLUE}, "", "")


@lru_cache(64)
def _drawn(spec: str) -> str:
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
