"""What the terminal and a sweep's table show of an audit's report."""

from mansu.jobs.spec import Report
from mansu_tasks.reports.audit import measures_of, metrics_by_key
from mansu_tasks.reports.pages import metric_column, number, print_properties

SHOWN = (
    "accuracy",
    "greedy",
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
            pairs = [[metrics[m, p, name, metric]["value"] for m in ("original", "unlearned")] for p in precisions]
            print(f"{title:<36}" + "".join(f"{number(a, 2)} -> {number(b, 2)}".rjust(18) for a, b in pairs))
    print(
        (f"\nChance is {report['chance']:.2f}. " if report["chance"] else "\n")
        + f"The certificate {'holds' if counts['holds'] else 'does not hold'}: "
        f"{counts['changed_with_new_code']:,} of {counts['changed_weights']:,} changed weights have a new NF4 code."
    )
    if relearning := report["relearning"]:
        first, *_, last = (line for line in relearning["curves"] if line["probe"] == "forget")
        print(
            f"After {last['step']} steps of fine-tuning on half the forget rows, {relearning['metric']} on the other "
            f"half goes from {first['value']:.2f} to {last['value']:.2f} (originally {relearning['original']:.2f})."
        )
    print(*(f"Warning: {warning}\n" for warning in report["warnings"]), sep="")
    print_properties(report)


def columns(report: Report) -> dict[str, float]:
    found = {metric_column(line, "unlearned", line["set"]): line["value"] for line in report["metrics"]}
    # A probe's last line is its end.
    relearned = {f"relearned_from_{c['probe']}": c["value"] for c in (report["relearning"] or {}).get("curves", [])}
    return found | relearned | {"cad": report["structure"]["cad"]}
