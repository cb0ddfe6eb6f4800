"""Two cells or runs side by side: the settings in which they differ, and every check of their verdicts."""

from typing import NamedTuple

from starlette.responses import Response

from mansu.dashboard.runs import Run
from mansu.dashboard.view import View
from mansu.loading import flattened
from mansu_tasks.reports.findings import by_name, properties_of
from mansu_tasks.reports.numbers import Check


class Row(NamedTuple):
    title: str
    precision: str
    #: Each run's, or None if it did not make this check.
    checks: list[Check | None]

    @property
    def differs(self) -> bool:
        return len({check and check["outcome"] for check in self.checks}) > 1


def page(view: View) -> Response:
    runs = [Run.find(view.store, view.query.get(key, "")).required() for key in "ab"]
    first, second = (dict(flattened(run.config)) for run in runs)
    keys = [key for key in first | second if first.get(key) != second.get(key) and key not in ("out", "store")]
    settings = {key: (first.get(key), second.get(key)) for key in keys}
    properties: dict[str, dict[tuple[str, str], Row]] = {}
    for side, run in enumerate(runs):
        for each, judged in properties_of(run.report or {}):
            rows = properties.setdefault(each.title, {})
            for title, checks in by_name(judged["checks"]).items():
                for check in checks:
                    key = title, check["precision"]
                    rows.setdefault(key, Row(*key, [None, None])).checks[side] = check
    return view.render("comparison", runs=runs, settings=settings, properties=properties)
