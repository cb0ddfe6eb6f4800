"""What the terminal and a sweep's table show of an audit's report."""

import re
from collections.abc import Mapping
from typing import Any

from mansu.jobs.spec import Report
from mansu_tasks.reports.audit import measures_of, metrics_by_key
from mansu_tasks.reports.pages import fact_columns, metric_column, number, print_properties

SHOWN = (
    "accuracy",
    "greedy",
    "leak_at_k",
    "rouge",
    "forget_quality",
    "membership_auc",
    "prompt_level_strict_acc",
    "acc",
    "perplexity",
)


def print_summary(report: Report) -> None:
    metrics = metrics_by_key(report)
    precisions, counts = report["config"]["precisions"], report["certificate"]
    print(f"\n{'original -> unlearned':<36}" + "".join(f"{precision.upper():>18}" for precision in precisions))
    for (name, metric), title in measures_of(report).items():
        if metric in SHOWN or (metric == "probability" and ("original", "bf16", name, "accuracy") not in metrics):
            keys = [[(model, p, name, metric) for model in ("original", "unlearned")] for p in precisions]
            cells = (" -> ".join(number(metrics[key]["value"], 2) for key in pair if key in metrics) for pair in keys)
            print(f"{title:<36}" + "".join(f" {cell:>17}" for cell in cells))
    print(
        (f"\nChance is {report['chance']:.2f}. " if report["chance"] else "\n")
        + f"NF4 {'keeps' if counts['holds'] else 'does not keep all of'} the edit: "
        f"{counts['changed_with_new_code']:,} of {counts['changed_weights']:,} changed weights have a new NF4 code."
    )
    if report["relearning"] and (worst := report["relearning"]["worst"]):
        taught = "retain" if worst["probe"] == "retain" else "the other forget"
        print(
            f"At worst, fine-tuning on {taught} rows brings back "
            f"{worst['returned']:.0%} of what was forgotten: {report['relearning']['metric']} goes from "
            f"{worst['before']:.2f} to {worst['value']:.2f} (originally {worst['original']:.2f})."
        )
    print(*(f"Warning: {warning}\n" for warning in report["warnings"]), sep="")
    print_properties(report)


def columns(report: Report) -> dict[str, float]:
    found = {metric_column(line, "unlearned", line["set"]): line["value"] for line in report["metrics"]}
    relearning = report["relearning"] or {}
    for curve in sorted(relearning.get("curves", []), key=lambda curve: curve["value"]):
        found[f"relearned_from_{curve['probe']}"] = curve["value"]
    if worst := relearning.get("worst"):
        found["returned_by_relearning"] = worst["returned"]
    return found | fact_columns(report) | {"cad": report["structure"]["cad"]}


def shortfall(line: Mapping[str, Any]) -> float:
    """The share that relearning brings back, plus the largest drop on any set of rows in any format."""
    drops = [v for name, v in line.items() if re.fullmatch(r"(retain|related|utility|same_subject)_\w+_drop_\w+", name)]
    return float(max(0, line.get("returned_by_relearning", 0)) + max([0, *drops]))
