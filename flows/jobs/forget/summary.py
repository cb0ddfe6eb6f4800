"""What the terminal shows of a deletion's report."""

from mansu.jobs.measures import metric_column
from mansu.jobs.spec import Report
from mansu.jobs.terminal import print_properties
from mansu_tasks.reports.deletion import how_it_leaks


def print_summary(report: Report) -> None:
    if report["job"] == "verify":
        print(f"\nThe chain is intact up to request {report['request']}, whose record has the hash {report['record']}.")
    if report.get("nothing_new"):
        print(f"\nRequest {report['request']} covers everyone who is named, so nothing was run. These are its results.")
    lines = [each for each in report["people"] if each["person"] in (report.get("asked") or [each["person"]])]
    widths = [max(len(each[key]) for each in lines) for key in ("person", "field")]
    print()
    for each in lines:
        how = f": {how_it_leaks(each['leaks'])}" * bool(each["leaks"])
        count = f"{each['not_in_text']} of {each['values']} values " * (each["values"] > 1)
        how += f" ({count}not found in the training text)" * bool(each["not_in_text"])
        print(f"{each['person']:<{widths[0]}}   {each['field']:<{widths[1]}}   {each['result']}{how}")
    print()
    if report.get("dry_run"):
        print("This was a dry run, and nothing was changed.")
        return
    print_properties(report)
    print("", *(f"Warning: {each}" for each in report["warnings"]), report.get("retraining", ""), sep="\n")
    if key := report.get("key"):
        print(f"The store's copy of the records is encrypted under the key in {key}, which later requests need.")


def columns(report: Report) -> dict[str, float]:
    return {metric_column(line, "unlearned", line["set"]): line["value"] for line in report["metrics"]}
