"""What the command prints: a line for each step, and a short table at the end."""

import sys
from typing import Any

from mansu.api import AuditResult, Result, RevokeResult, UnlearnResult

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


def print_step(step: dict[str, Any]) -> None:
    print(f"{step['name']:<33} " + ("cached" if step["cached"] else f"{step['seconds']:4.0f} s"), file=sys.stderr)


def print_properties(report: dict[str, Any], titles: dict[str, str]) -> None:
    from mansu_tasks.pages import check_text

    for key, title in titles.items():
        judged = report["properties"][key]
        print(f"{title:<32}{judged['outcome']}")
        for check in judged["checks"]:
            if check["outcome"] == judged["outcome"] != "pass":
                print(f"  {check_text(check)}")


def print_outputs(result: Result) -> None:
    print(f"\nVerdict: {result.verdict}")
    written = {name.partition("/")[0] for name in result.report["files"]}
    for name in (name for name in ("adapter", "model") if name in written):
        print(f"{name.title() + ':':<9}{result.place(name)}")
    # A run that is rebuilt from release 0.1.0's record has no page, and no `device`.
    print(f"Report:  {result.place('report.html' if 'device' in result.report else 'report.json')}")
    if earlier := sorted({name.partition("/")[0] for name in result.report["earlier_files"]}):
        print(f"An earlier run's {' and '.join(earlier)} folder is still there. This verdict is not about it.")


def print_summary(result: UnlearnResult | AuditResult) -> None:
    from mansu_tasks.html_report import PROPERTIES, figures_of, measures_of
    from mansu_tasks.pages import number

    report, figures = result.report, figures_of(result.report)
    precisions, counts = report["config"]["precisions"], report["certificate"]
    print(f"\n{'original -> unlearned':<36}" + "".join(f"{precision.upper():>18}" for precision in precisions))
    for (name, metric), title in measures_of(report).items():
        if metric in SHOWN or (metric == "probability" and ("original", "bf16", name, "accuracy") not in figures):
            pairs = [[figures[m, p, name, metric]["value"] for m in ("original", "unlearned")] for p in precisions]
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
    print_properties(report, PROPERTIES)
    print_outputs(result)


def print_revoke_summary(result: RevokeResult) -> None:
    from mansu_tasks.revoke.html_report import PROPERTIES, result_lines

    report = result.report
    if lines := result_lines(report):
        shown = {"secret_auc": "secret AUC", "secrets_extracted": "extracted", "refusal_rate": "refusals"}
        shown |= {"refusal_margin": "margin", "skill": "skill"}
        print(f"\n{'on test rows':<34}" + "".join(title.rjust(12) for title in shown.values()))
        for name, figures in lines:
            cells = (f"{figures[m]['value']:.{0 if 'extracted' in m else 2}f}" if m in figures else "" for m in shown)
            print(f"{name:<34}" + "".join(cell.rjust(12) for cell in cells))
    print()
    if report["selected"]:
        print(f"Selected λ = {report['selected']['lambda']:g}, γ = {report['selected']['gamma']:g}.\n")
        print_properties(report, PROPERTIES)
    for line in filter(None, (report["message"], *report["notes"])):
        print(line)
    print_outputs(result)
