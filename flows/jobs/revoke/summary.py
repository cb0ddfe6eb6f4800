"""What the terminal and a sweep's table show of `revoke`'s report."""

from typing import Any

from mansu.jobs.measures import metric_column
from mansu.jobs.spec import Report
from mansu.jobs.terminal import print_columns, print_properties
from mansu_tasks.reports.findings import digits_for
from mansu_tasks.reports.numbers import number
from mansu_tasks.reports.revoke import result_lines

SHOWN = {
    "secret_auc": "secret AUC",
    "secrets_extracted": "extracted",
    "secrets_relearned": "relearned",
    "refusal_rate": "refusals",
    "refusal_margin": "margin",
    "skill": "skill",
}


def print_summary(report: Report) -> None:
    def text(line: dict[str, Any]) -> str:
        fewest = 0 if line["metric"] == "secrets_extracted" else 2
        return number(line["value"], digits_for(report, line["set"], line["metric"], line["precision"], fewest))

    if rows := [[name, *(text(own[m]) if m in own else "" for m in SHOWN)] for name, own in result_lines(report)]:
        print_columns([["on test rows", *SHOWN.values()], *rows])
    print()
    if report["selected"]:
        print(f"Selected λ = {report['selected']['lambda']:g}, γ = {report['selected']['gamma']:g}.\n")
        print_properties(report)
    for line in filter(None, (report["message"], *report["notes"], *report.get("warnings", ()))):
        print(line)


def columns(report: Report) -> dict[str, float]:
    found = {metric_column(line, "sidecar"): line["value"] for line in report.get("metrics", [])}
    return found | {key: report["selected"][key] for key in ("lambda", "gamma") if report["selected"]}
