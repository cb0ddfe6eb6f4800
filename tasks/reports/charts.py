"""Small SVG charts, which need no script, font or file of their own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Self

from markupsafe import Markup, escape

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 480, 250, 48, 10, 30, 42
GREY, BLUE, ORANGE = "#9aa3ad", "#1f6fb2", "#d9822b"
PALETTE = (BLUE, ORANGE, "#1d7a46", "#8e5bb5", "#b3261e", "#17a2b8", "#8c6d31", GREY, "#e377c2", "#1c2530")


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    #: By position on the x axis. A series may skip positions.
    values: Mapping[int, float]
    intervals: Mapping[int, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    #: Shown when the pointer is on it.
    title: str = ""
    ringed: bool = False


@dataclass(frozen=True)
class Tile:
    colour: str
    lines: Sequence[str]
    title: str = ""
    ringed: bool = False


class Canvas:
    def __init__(self, title: str, width: float = WIDTH, height: float = HEIGHT) -> None:
        self.title, self.width, self.height = title, width, height
        self.parts: list[str] = []

    def svg(self, scaled: bool = True) -> Markup:
        """One that is `scaled` fills the width that it is given."""
        size = "" if scaled else f' width="{1.25 * self.width:.0f}"'
        box = f"0 0 {self.width:.0f} {self.height:.0f}"
        opening = f'<svg viewBox="{box}"{size} role="img" aria-label="{escape(self.title)}" font-size="11">'
        return Markup(opening + "".join(self.parts) + "</svg>")

    def _line(self, x1: float, y1: float, x2: float, y2: float, colour: str, dashed: bool = False) -> None:
        dashes = ' stroke-dasharray="5 3"' * dashed
        self.parts.append(f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"{dashes}/>')

    def _text(self, x: float, y: float, text: str, anchor: str) -> None:
        self.parts.append(f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>')


class Frame(Canvas):
    """A y axis that covers `values`, and the titles of both axes."""

    def __init__(self, values: Sequence[float], x_title: str, y_title: str) -> None:
        super().__init__(f"{y_title} by {x_title}")
        self.ticks = round_ticks(min(values), max(values))
        for tick in self.ticks:
            self._line(LEFT, self._y(tick), WIDTH - RIGHT, self._y(tick), "#e3e6ea")
            self._text(LEFT - 6, self._y(tick) + 4, f"{tick:.3g}", "end")
        self._text((LEFT + WIDTH) / 2, HEIGHT - 8, x_title, "middle")
        self._text(2, 13, y_title, "start")

    def level(self, value: float, name: str) -> Self:
        self._line(LEFT, self._y(value), WIDTH - RIGHT, self._y(value), ORANGE, dashed=True)
        self._text(LEFT + 2, self._y(value) - 4, name, "start")
        return self

    def _y(self, value: float) -> float:
        return TOP + (self.ticks[-1] - value) / (self.ticks[-1] - self.ticks[0]) * (HEIGHT - TOP - BOTTOM)


class Scatter(Frame):
    """Dots by group, with a legend below. The y axis also covers `levels`, and the `diagonal` is y = x."""

    def __init__(
        self,
        groups: Mapping[str, Sequence[Dot]],
        x_title: str,
        y_title: str,
        levels: Sequence[float] = (),
        diagonal: bool = False,
    ) -> None:
        dots = [dot for group in groups.values() for dot in group]
        xs = [dot.x for dot in dots]
        super().__init__([*levels, *(dot.y for dot in dots), *xs * diagonal], x_title, y_title)
        across = self.ticks if diagonal else round_ticks(min(xs), max(xs))

        def place(value: float) -> float:
            return LEFT + 8 + (value - across[0]) / (across[-1] - across[0]) * (WIDTH - LEFT - RIGHT - 16)

        if diagonal:
            self._line(place(across[0]), self._y(across[0]), place(across[-1]), self._y(across[-1]), GREY, dashed=True)
        for tick in across:
            self._text(place(tick), HEIGHT - BOTTOM + 15, f"{tick:.3g}", "middle")
        x, self.height = float(LEFT), HEIGHT + 18
        for (name, group), colour in zip(groups.items(), cycle(PALETTE)):
            for dot in group:
                self._dot(place(dot.x), self._y(dot.y), colour, f"{name} {dot.title}", dot.ringed)
            if x > LEFT and x + 6 * len(name) + 10 > WIDTH:
                x, self.height = LEFT, self.height + 16
            self._dot(x, self.height - 10, colour, name, False)
            self._text(x + 7, self.height - 6, name, "start")
            x += 6 * len(name) + 22

    def _dot(self, x: float, y: float, colour: str, title: str, ringed: bool) -> None:
        look = 'r="5.5" stroke="#1c2530"' if ringed else 'r="3.5" opacity="0.75"'
        self.parts.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" {look} fill="{colour}"><title>{escape(title)}</title></circle>'
        )


class HeatMap(Canvas):
    """Tiles by (row, column)."""

    def __init__(
        self, rows: Sequence[str], columns: Sequence[str], tiles: Mapping[tuple[int, int], Tile], title: str
    ) -> None:
        left = 12 + 6.2 * max(map(len, rows))
        wide = max(64, (WIDTH - left) / len(columns), 8 + 6.2 * max(map(len, columns)))
        high = 10 + 13 * max(len(tile.lines) for tile in tiles.values())
        super().__init__(title, left + wide * len(columns), 20 + high * len(rows))
        for row, name in enumerate(rows):
            self._text(left - 6, 24 + (row + 0.5) * high, name, "end")
        for column, name in enumerate(columns):
            self._text(left + (column + 0.5) * wide, 13, name, "middle")
        for (row, column), tile in tiles.items():
            x, y, ring = left + column * wide, 20 + row * high, ' stroke="#1c2530" stroke-width="2"' * tile.ringed
            self.parts.append(
                f'<g><title>{escape(tile.title)}</title><rect x="{x + 1:.1f}" y="{y + 1:.1f}" width="{wide - 2:.1f}" '
                f'height="{high - 2}" rx="3" fill="{escape(tile.colour)}"{ring}/>'
            )
            for number, line in enumerate(tile.lines):
                self._text(x + wide / 2, y + 15 + 13 * number, line, "middle")
            self.parts.append("</g>")


def shade(value: float, low: float, high: float) -> str:
    """From near white to a blue on which dark text still reads."""
    share = (value - low) / (high - low) if high > low else 0.5
    return "#" + "".join(f"{round(a + (b - a) * share):02x}" for a, b in ((244, 110), (248, 172), (252, 226)))


class Chart(Frame):
    """A frame with evenly spaced labelled positions, on which bars or lines are drawn."""

    def __init__(self, labels: Sequence[str], series: Sequence[Series], x_title: str, y_title: str) -> None:
        self.series, self.slot = series, (WIDTH - LEFT - RIGHT) / len(labels)
        values = [v for s in series for v in (*s.values.values(), *(high for _, high in s.intervals.values()))]
        super().__init__([0.0, *values], x_title, y_title)
        every = math.ceil(len(labels) / 15)
        for position in range(0, len(labels), every):
            self._text(self._x(position), HEIGHT - BOTTOM + 15, labels[position], "middle")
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

    def _x(self, position: int) -> float:
        return LEFT + (position + 0.5) * self.slot


def round_ticks(low: float, high: float) -> list[float]:
    span = (high - low) or 1.0
    unit = 10 ** math.floor(math.log10(span / 5))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5.5)
    first = math.floor(low / gap)
    return [n * gap for n in range(first, max(first + 1, math.ceil(high / gap - 1e-9)) + 1)]
