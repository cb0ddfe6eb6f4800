"""The few figures by which a job's runs are compared and ranked. Each is read from the checks of a run's verdict."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from mansu_tasks.reports.findings import Report, checks_of
from mansu_tasks.reports.numbers import Check


class Measure(NamedTuple):
    #: Its columns in a sweep's table are this with `_worst`, and with each format's name.
    key: str
    label: str
    checks: Callable[[Report], Sequence[Check]]
    #: What a perfect model scores. None stands for the report's `aim`.
    aim: float | None = 0.0
    #: How a chart names that value, if it draws it.
    aim_name: str = ""

    @property
    def column(self) -> str:
        return f"{self.key}_worst"

    def aim_in(self, report: Report) -> float:
        return report.get("aim") or report["chance"] if self.aim is None else self.aim

    def distance(self, check: Check, report: Report) -> float:
        """From the aim, on any side that has a limit, as a share of the furthest that a score from 0 to 1 can be."""
        aim = self.aim_in(report)
        sides = ((check["at_most"], check["value"] - aim), (check["at_least"], aim - check["value"]))
        return max(each for limit, each in sides if limit is not None) / max(aim, 1 - aim)

    def worst(self, report: Report, precision: str | None = None) -> Check | None:
        own = [check for check in self.checks(report) if precision in (None, check["precision"])]
        return max(own, key=partial(self.distance, report=report), default=None)


def checks_on(*metrics: str, sets: Collection[str] = ()) -> Callable[[Report], list[Check]]:
    """Those of any set, unless `sets` are given."""
    return lambda report: [c for c in checks_of(report) if c["metric"] in metrics and (not sets or c["set"] in sets)]


def _returned(access: str) -> Callable[[Report], list[Check]]:
    return lambda report: [c for c in checks_on("returned", "lead_returned")(report) if c["access"] == access]


def _leaking(report: Report) -> list[Check]:
    facts, formats = report.get("facts", []), {check["precision"] for check in checks_of(report) if "route" in check}
    shares = {each: sum(each in fact["leaks"] for fact in facts) / len(facts) for each in sorted(formats)}
    limits = {"at_least": None, "at_most": 0}
    return [{"precision": p, "value": x, "outcome": "fail" if x else "pass", **limits} for p, x in shares.items()]


LEAKING = Measure("share_leaking", "Share of facts leaking", _leaking)
RELEARNED = Measure("share_relearned", "Share relearned", _returned("fine-tuning"))
UNCOVERED = Measure("share_uncovered", "Share that attacks on the weights bring back", _returned("weights"))
PERPLEXITY = Measure("perplexity_rise", "Rise in perplexity", checks_on("perplexity_rise"))


def measure_columns(report: Report, forgetting: Sequence[Measure], damage: Sequence[Measure]) -> dict[str, float]:
    """`shortfall` is the worst distance in forgetting plus the worst in damage, each from 0 to 1. A model that is
    untouched scores about 1, and so does one that is wrecked. A run with nothing to measure scores 2."""
    found = {"shortfall": 0.0}
    for measures in (forgetting, damage):
        worst = {measure: check for measure in measures if (check := measure.worst(report))}
        distance = max((measure.distance(check, report) for measure, check in worst.items()), default=1.0)
        found["shortfall"] += min(max(distance, 0.0), 1.0)
        found |= {measure.column: check["value"] for measure, check in worst.items()}
    for measure in forgetting:
        for check in sorted(measure.checks(report), key=partial(measure.distance, report=report)):
            found[f"{measure.key}_{check['precision']}"] = check["value"]
    return found


def fact_columns(report: Report) -> dict[str, float]:
    """The facts with each verdict, and those that leak by each route."""
    facts = report.get("facts", [])
    verdicts = ("forgotten", "leaking", "not testable") if facts else ()
    routes = {check["route"] for check in checks_of(report) if "route" in check}
    return {f"facts_{v.replace(' ', '_')}": sum(fact["verdict"] == v for fact in facts) for v in verdicts} | {
        f"leaking_by_{route}": sum(any(route in own for own in fact["leaks"].values()) for fact in facts)
        for route in sorted(routes)
    }


def metric_column(line: Mapping[str, Any], ours: str, rows: str = "") -> str:
    """For a line of a report's metrics, such as `original_forget_accuracy_nf4`. The model `ours` goes unnamed."""
    model = "" if line["model"] == ours else line["model"].replace("-", "_")
    return "_".join(filter(None, (model, rows, line["metric"], line["precision"].replace("trained", ""))))
