"""A line of the leaderboard: one setting's means over its seeds, beside the limits that its own verdicts used."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from mansu.dashboard.view import WHERE
from mansu.jobs import JOBS
from mansu.jobs.measures import Measure
from mansu.jobs.spec import Report
from mansu.sweeps.ranking import VERDICTS, setting_axes, stored_report
from mansu_core.evaluation.statistics import Estimate
from mansu_core.evaluation.verdict import Figure, exact_check
from mansu_tasks.reports.numbers import Check
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import for_each


class Limits(NamedTuple):
    aim: float
    at_least: float | None
    at_most: float | None


@dataclass(frozen=True)
class Entry:
    rank: int
    name: str
    #: The query that shows its cells alone.
    filters: dict[str, str]
    seeds: int
    #: How many of its seeds have each verdict.
    counts: dict[str, int]
    #: By column, for those that it has.
    means: dict[str, Estimate]
    limits: dict[str, Limits]

    def check(self, measure: Measure) -> Check | None:
        """The mean, judged as if it were one run's."""
        if not (mean := self.means.get(measure.column)):
            return None
        _, at_least, at_most = self.limits.get(measure.column, Limits(0, None, None))
        made = exact_check(Figure("", measure.key, measure.label), "", mean.value, at_least, at_most)
        return made if math.isnan(mean.low) else made | {"low": mean.low, "high": mean.high}


def limits_in(report: Report | None) -> dict[str, Limits]:
    if not report:
        return {}
    spec = JOBS[report["job"]]
    worst = {each: check for each in (*spec.forgetting, *spec.damage) if (check := each.worst(report))}
    return {each.column: Limits(each.aim_in(report), c["at_least"], c["at_most"]) for each, c in worst.items()}


def strictest(limits: Iterable[Limits]) -> tuple[float | None, float | None]:
    """Between these a value meets every one of the limits."""
    own = list(limits)
    low = max((each.at_least for each in own if each.at_least is not None), default=None)
    return low, min((each.at_most for each in own if each.at_most is not None), default=None)


def entries_of(store: Store, table: pd.DataFrame, ranked: pd.DataFrame, above: int) -> list[Entry]:
    """`above` is how many settings rank above these. Limits are read from one report of each."""
    rows = table.loc[ranked["about", "row"]]
    limits = for_each(lambda cell: limits_in(stored_report(store, cell)), rows["cell"])
    settings = rows[setting_axes(table)].astype(str).add_prefix(WHERE)
    entries = []
    lines: dict[Any, Any] = ranked.to_dict("index")
    for n, (name, line) in enumerate(lines.items()):
        columns = [each for each in ranked.columns.unique(0) if each != "about" and line[each, "n"] > 0]
        entries.append(
            Entry(
                above + n + 1,
                str(name) or "the base config",
                dict(settings.iloc[n]),
                line["about", "seeds"],
                {verdict: line["about", verdict] for verdict in VERDICTS},
                {each: Estimate(*(line[each, part] for part in Estimate._fields)) for each in columns},
                limits[rows["cell"].iloc[n]],
            )
        )
    return entries
