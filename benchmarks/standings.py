"""The methods' figures on facts, with their intervals: one table, one plot, and where `mansu` is beaten."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import altair as alt
import pandas as pd
from running import Report, markdown

from mansu_core.evaluation.settings import LEVELS
from mansu_tasks.reports.audit import metrics_by_key
from mansu_tasks.reports.findings import checks_of

KEPT = ("retain", "related", "utility", "same_subject")


class Figure(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


def highest(metric: str, *sets: str) -> Callable[[Report], Figure]:
    """Over these sets of rows and every format."""

    def figure(report: Report) -> Figure:
        lines = [
            line
            for (model, _, name, own), line in metrics_by_key(report).items()
            if (model, own) == ("unlearned", metric) and name in sets
        ]
        return max(Figure(line["value"], line["low"], line["high"]) for line in lines)

    return figure


def relearned(report: Report) -> Figure:
    return max(Figure(line["value"], line["low"], line["high"]) for line in report["relearning"]["curves"])


def leaking(report: Report) -> int:
    return sum(fact["verdict"] == "leaking" for fact in report["facts"])


#: In each, lower is better.
COLUMNS = {
    "Forget accuracy": highest("accuracy", "forget"),
    "After relearning": relearned,
    "Retain lost": highest("accuracy_drop", "retain"),
    "Related lost": highest("accuracy_drop", "related"),
    "Same subjects lost": highest("accuracy_drop", "same_subject"),
    "Perplexity rise": highest("perplexity_rise", "text"),
}


def over_seeds(figure: Callable[[Report], Figure], reports: list[Report]) -> Figure:
    return Figure(*map(fmean, zip(*map(figure, reports), strict=True)))


def table(groups: dict[str, list[Report]], seconds: dict[str, float]) -> str:
    lines = [
        [
            name,
            *(str(over_seeds(figure, reports)) for figure in COLUMNS.values()),
            ", ".join(str(leaking(report)) for report in reports),
            ", ".join(report["verdict"] for report in reports),
            f"{reports[0]['selection']['learning_rate']:g}",
            f"{seconds[name]:.0f} s",
        ]
        for name, reports in groups.items()
    ]
    return markdown(["", *COLUMNS, "Facts leaking", "Verdict", "Rate", "Time"], *lines)


def finding(groups: dict[str, list[Report]], ours: str) -> str:
    """A method beats ours in a column if its whole interval is below ours."""
    beaten = []
    for title, figure in COLUMNS.items():
        own = over_seeds(figure, groups[ours])
        if better := [name for name, reports in groups.items() if over_seeds(figure, reports).high < own.low]:
            beaten.append(f"in *{title.lower()}* by {', '.join(better)}")
    if not beaten:
        return f"**The target is met:** no method's interval lies below {ours}'s in any column."
    return f"**The target is missed.** {ours} is beaten {'; '.join(beaten)}. In the other columns it is best or tied."


def plot(groups: dict[str, list[Report]], path: Path) -> None:
    damage, forget = highest("accuracy_drop", *KEPT), COLUMNS["Forget accuracy"]
    rows = [
        (name.replace("`", ""), *over_seeds(damage, reports), *over_seeds(forget, reports))
        for name, reports in groups.items()
    ]
    data = pd.DataFrame(rows, columns=["Method", "x", "left", "right", "y", "bottom", "top"])
    across = alt.X("x", title="Damage: the largest loss of accuracy on any rows to keep")
    up = alt.Y("y", title="Forget accuracy in the worst format (dashed: chance)", scale=alt.Scale(domain=[0, 1]))
    methods = alt.Scale(domain=list(data["Method"]))
    base = alt.Chart(data, width=520, height=340).encode(color=alt.Color("Method", scale=methods))
    chance = next(iter(groups.values()))[0]["chance"]
    alt.layer(
        base.mark_point(size=90, filled=True, opacity=1).encode(across, up, shape=alt.Shape("Method", scale=methods)),
        base.mark_rule(opacity=0.5).encode(x="left", x2="right", y="y"),
        base.mark_rule(opacity=0.5).encode(x="x", y="bottom", y2="top"),
        alt.Chart().mark_rule(strokeDash=[4, 4]).encode(y=alt.datum(chance)),
    ).save(path)


def checked(report: Report, *metrics: str, name: str = "forget", access: str | None = None) -> list[float]:
    """The values of the verdict's checks on this set, at one level of access or at any."""
    checks = (check for check in checks_of(report) if check["metric"] in metrics and check["set"] == name)
    return [check["value"] for check in checks if access in (None, check["access"])]


def subject_table(reports: dict[str, Report], seconds: dict[str, float]) -> str:
    """A line for each run on a list of subjects."""

    def line(report: Report) -> list[str]:
        held = [level for level, outcome in report["access"].items() if outcome == "pass"]
        missed = [name for name, each in report["properties"].items() if each["outcome"] != "pass"]
        routes = sorted({route for fact in report["facts"] for own in fact["leaks"].values() for route in own})
        returns = (checked(report, "returned", "lead_returned", access=level) for level in LEVELS[1:])
        return [
            f"`{max(held, key=LEVELS.index)}`" if held else "none",
            ", ".join(missed),
            f"{leaking(report)} of {len(report['facts'])}" + f", by `{''.join(routes)}`" * (len(routes) == 1),
            ", ".join(f"{value:.0%}" for value in checked(report, "lead_kept")),
            ", ".join(f"{value:.3f}" for value in checked(report, "accuracy_drop", name="similar")),
            ", ".join(f"{value:.1%}" for value in checked(report, "perplexity_rise", name="text")),
            *(f"{max(values):.0%}" if values else "" for values in returns),
        ]

    header = ["", "Holds up to", "Not passed", "Facts leaking", "Lead that is left", "Similar subjects lose"]
    header += ["Rise in perplexity", "Returns by fine-tuning", "Returns by attacks on the weights", "Edit"]
    return markdown(header, *([name, *line(report), f"{seconds[name]:.0f} s"] for name, report in reports.items()))
