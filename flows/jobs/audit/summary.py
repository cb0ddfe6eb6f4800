"""What the terminal and a sweep's table show of an audit's report."""

from mansu.jobs.measures import metric_column
from mansu.jobs.spec import Report
from mansu.jobs.terminal import print_columns, print_properties
from mansu_tasks.reports.audit import measures_of, metrics_by_key
from mansu_tasks.reports.findings import digits_for
from mansu_tasks.reports.numbers import number

SHOWN = (
    "accuracy",
    "aim",
    "greedy",
    "leak_at_k",
    "rouge",
    "forget_quality",
    "model_utility",
    "membership_auc",
    "prompt_level_strict_acc",
    "acc",
    "perplexity",
)


def print_summary(report: Report) -> None:
    metrics = metrics_by_key(report)
    precisions, counts = report["config"]["precisions"], report["certificate"]

    def change(name: str, metric: str, precision: str) -> str:
        lines = (metrics.get((model, precision, name, metric)) for model in ("original", "unlearned"))
        digits = digits_for(report, name, metric, precision, 2)
        return " -> ".join(number(line["value"], digits) for line in lines if line)

    rows = [
        [title, *(change(name, metric, precision) for precision in precisions)]
        for (name, metric), title in measures_of(report).items()
        if metric in SHOWN or (metric == "probability" and ("original", precisions[0], name, "accuracy") not in metrics)
    ]
    for reply in report.get("replies", ()):
        print(f"{reply['question']}\n  Before: {reply['before']}\n  After:  {reply['after']}\n")
    print_columns([["original -> unlearned", *map(str.upper, precisions)], *rows])
    print(f"\nChance is {report['chance']:.2f}." if report["chance"] else "")
    if counts:
        print(
            f"NF4 {'keeps' if counts['holds'] else 'does not keep all of'} the edit: "
            f"{counts['changed_with_new_code']:,} of {counts['changed_weights']:,} changed weights have a new NF4 code."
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
    if worst := (report.get("weight_attacks") or {}).get("worst"):
        found["returned_by_weight_attacks"] = worst["returned"]
    return found | {key: value for key, value in (report["structure"] or {}).items() if key in ("cad", "work_left")}
