"""What a request asks to see, and the words and links that every page uses."""

import math
import shlex
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import pandas as pd
from starlette.responses import HTMLResponse

from mansu.sweeps.ranking import outcomes
from mansu_core.errors import MansuError
from mansu_tasks.reports.findings import SIGNS
from mansu_tasks.reports.pages import environment
from mansu_tasks.store.artifacts import Store

#: The sign and the name of each verdict and state. An error in the run is not to be taken for a failing verdict.
OUTCOMES = {
    **{verdict: (sign, verdict) for verdict, sign in SIGNS.items()},
    "outdated": ("?", "old pass"),
    "failed": ("!", "error"),
    "crashed": ("!", "crashed"),
    "cancelled": ("–", "cancelled"),
    "running": ("▸", "running"),
    "waiting": ("…", "waiting"),
}
#: A query's key for a filter on an axis starts with this.
WHERE = "where."


class Page(NamedTuple):
    number: int
    last: int
    rows: slice


@dataclass(frozen=True)
class View:
    store: Store
    path: str
    query: dict[str, str]

    def render(self, template: str, **values: Any) -> HTMLResponse:
        shared = {"view": self, "OUTCOMES": OUTCOMES, "ago": ago, "duration": duration}
        return HTMLResponse(
            environment("mansu.dashboard").get_template(f"{template}.html.jinja").render(shared | values)
        )

    def link(self, path: str = "", **changes: object) -> str:
        """To this page or another, with the same choices but for the page's number. None takes a choice away."""
        kept = {key: value for key, value in (self.query | {"page": None} | changes).items() if value}
        return quote(path or self.path) + f"?{urlencode(kept)}" * bool(kept)

    def run_link(self, run: str, sweep: str | None = None) -> str:
        """To its own page or, while another run waits to be compared, to the two side by side."""
        if other := self.query.get("compare"):
            return f"/compare?{urlencode({'a': other, 'b': run})}"
        return f"/runs/{quote(run)}" + f"?{urlencode({'sweep': sweep})}" * bool(sweep)

    def command(self, *words: str) -> str:
        return shlex.join(["mansu", *words, "--store", self.store.url])

    def chosen(self, key: str, options: list[str]) -> str:
        """The first option, unless the URL names another."""
        return self.query[key] if self.query.get(key) in options else options[0]

    def page(self, count: int, size: int) -> Page:
        last, asked = max(1, math.ceil(count / size)), self.query.get("page", "")[:9]
        number = min(max(1, int(asked) if asked.isdecimal() else 1), last)
        return Page(number, last, slice((number - 1) * size, number * size))

    def filtered(self, table: pd.DataFrame) -> pd.DataFrame:
        for axis in table.attrs["axes"]:
            if wanted := self.query.get(WHERE + axis):
                table = table[table[axis].astype(str) == wanted]
        return table

    def filters(self, table: pd.DataFrame) -> dict[str, tuple[str, dict[str, str]]]:
        """By its key in a query, each axis and its options."""
        values = {axis: table[axis].astype(str).unique() for axis in table.attrs["axes"]}
        return {WHERE + axis: (axis, {"": "all"} | {each: each for each in own}) for axis, own in values.items()}


def counts_of(table: pd.DataFrame) -> dict[str, int]:
    counts = outcomes(table).value_counts()
    return {name: int(counts[name]) for name in OUTCOMES if name in counts}


def message_for(error: Exception) -> str:
    if isinstance(error, MansuError):
        return str(error)
    return f"A record in the store could not be read ({type(error).__name__}). `mansu store verify` lists any damage."


def seconds_since(moment: str) -> float:
    return max(0.0, time.time() - datetime.fromisoformat(moment).timestamp())


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def ago(moment: str) -> str:
    """After an hour the time itself says more."""
    if (seconds := seconds_since(moment)) < 3600:
        return f"{duration(seconds)} ago"
    return f"{datetime.fromisoformat(moment).astimezone(UTC):%Y-%m-%d %H:%M} UTC"
