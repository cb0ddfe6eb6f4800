"""Small SVG charts, which need no script, font or file of their own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from markupsafe import Markup, escape

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 480, 250, 48, 10, 30, 42
GREY, BLUE, ORANGE = "#9aa3ad", "#1f6fb2", "#d9822b"


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    #: By position on the x axis. A series may skip positions.
    values: Mapping[int, float]
    intervals: Mapping[int, tuple[float, float]] = field(default_factory=dict)


class Chart:
    """A frame with evenly spaced labelled positions, on which bars or lines are drawn."""

    def __init__(self, labels: Sequence[str], series: Sequence[Series], x_title: str, y_title: str) -> None:
        self.series, self.slot = series, (WIDTH - LEFT - RIGHT) / len(labels)
        values = [v for s in series for v in (*s.values.values(), *(high for _, high in s.intervals.values()))]
        self.ticks = round_ticks(min([0.0, *values]), max([0.0, *values]))
        self.title = f"{y_title} by {x_title}"
        self.parts: list[str] = []
        for tick in self.ticks:
            self._line(LEFT, self._y(tick), WIDTH - RIGHT, self._y(tick), "#e3e6ea")
            self._text(LEFT - 6, self._y(tick) + 4, f"{tick:.3g}", "end")
        every = math.ceil(len(labels) / 15)
        for position in range(0, len(labels), every):
            self._text(self._x(position), HEIGHT - BOTTOM + 15, labels[position], "middle")
        self._text((LEFT + WIDTH) / 2, HEIGHT - 8, x_title, "middle")
        self._text(2, 13, y_title, "start")
        x = float(WIDTH - RIGHT)
        for each in reversed(series if len(series) > 1 else []):
            x -= 6.2 * len(each.name) + 22
            self.parts.append(f'<rect x="{x:.1f}" y="4" width="10" height="10" fill="{escape(each.colour)}"/>')
            self._text(x + 14, 13, each.name, "start")

    def bars(self, side_by_side: bool = True) -> "Chart":
        width = 0.8 * self.slot / (len(self.series) if side_by_side else 1)
        for number, each in enumerate(self.series):
            for position, value in each.values.items():
                x = self._x(position) - 0.4 * self.slot + number * width * side_by_side
                top, bottom = sorted((self._y(value), self._y(0)))
                self.parts.append(
                    f'<rect x="{x:.1f}" y="{top:.1f}" width="{width:.1f}" height="{bottom - top:.1f}" '
                    f'fill="{escape(each.colour)}"><title>{escape(each.name)}: {value:.4g}</title></rect>'
                )
                if position in each.intervals:
                    low, high = each.intervals[position]
                    self._line(x + width / 2, self._y(low), x + width / 2, self._y(high), "#1c2530")
        return self

    def lines(self) -> "Chart":
        for each in self.series:
            points = " ".join(
                f"{self._x(position):.1f},{self._y(value):.1f}" for position, value in each.values.items()
            )
            self.parts.append(
                f'<polyline points="{points}" fill="none" stroke-width="1.6" stroke="{escape(each.colour)}"/>'
            )
        return self

    def level(self, value: float, name: str) -> "Chart":
        self._line(LEFT, self._y(value), WIDTH - RIGHT, self._y(value), ORANGE, dashed=True)
        self._text(LEFT + 2, self._y(value) - 4, name, "start")
        return self

    def svg(self) -> Markup:
        opening = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(self.title)}" font-size="11">'
        return Markup(opening + "".join(self.parts) + "</svg>")

    def _x(self, position: int) -> float:
        return LEFT + (position + 0.5) * self.slot

    def _y(self, value: float) -> float:
        return TOP + (self.ticks[-1] - value) / (self.ticks[-1] - self.ticks[0]) * (HEIGHT - TOP - BOTTOM)

    def _line(self, x1: float, y1: float, x2: float, y2: float, colour: str, dashed: bool = False) -> None:
        dashes = ' stroke-dasharray="5 3"' * dashed
        self.parts.append(f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"{dashes}/>')

    def _text(self, x: float, y: float, text: str, anchor: str) -> None:
        self.parts.append(f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>')


def round_ticks(low: float, high: float) -> list[float]:
    span = (high - low) or 1.0
    unit = 10 ** math.floor(math.log10(span / 5))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5.5)
    first = math.floor(low / gap)
    return [n * gap for n in range(first, max(first + 1, math.ceil(high / gap - 1e-9)) + 1)]
