"""What the terminal and a sweep's table show of `revoke`'s report."""

import re
from collections.abc import Mapping
from typing import Any

from mansu.jobs.spec import Report
from mansu_tasks.reports.pages import fact_columns, metric_column, print_properties
from mansu_tasks.reports.revoke import result_lines


def print_summary(report: Report) -> None:
    if lines := result_lines(report):
        shown = {"secret_auc": "secret AUC", "secrets_extracted": "extracted", "refusal_rate": "refusals"}
        shown |= {"refusal_margin": "margin", "skill": "skill"}
        print(f"\n{'on test rows':<34}" + "".join(title.rjust(12) for title in shown.values()))
        for name, metrics in lines:
            cells = (f"{metrics[m]['value']:.{0 if 'extracted' in m else 2}f}" if m in metrics else "" for m in shown)
            print(f"{name:<34}" + "".join(cell.rjust(12) for cell in cells))
    print()
    if report["selected"]:
        print(f"Selected λ = {report['selected']['lambda']:g}, γ = {report['selected']['gamma']:g}.\n")
        print_properties(report)
    for line in filter(None, (report["message"], *report["notes"])):
        print(line)


def columns(report: Report) -> dict[str, float]:
    found = {metric_column(line, "sidecar"): line["value"] for line in report.get("metrics", [])}
    return (
        found
        | fact_columns(report)
        | {key: report["selected"][key] for key in ("lambda", "gamma") if report["selected"]}
    )


def shortfall(line: Mapping[str, Any]) -> float:
    """The secrets' advantage over their decoys, plus the refusals and the skill that are lost, each at its worst."""

    def every(metric: str) -> list[float]:
        return [value for name, value in line.items() if re.fullmatch(rf"{metric}(_[a-z0-9]+)?", name)]

    advantage = max(2 * abs(auc - 0.5) for auc in every("secret_auc"))
    return advantage + sum(1 - min(every(metric), default=1) for metric in ("refusal_rate", "skill"))
