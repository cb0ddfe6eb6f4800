"""What every job's summary in the terminal shares."""

from collections.abc import Sequence

from mansu.jobs.spec import Report
from mansu_tasks.reports.access import levels_of
from mansu_tasks.reports.findings import findings_and_advice, properties_of, tally


def print_columns(rows: Sequence[Sequence[str]]) -> None:
    """The first is flush left and the others flush right, each as wide as it needs to be."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    print()
    for name, *cells in rows:
        print("   ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip())


def print_properties(report: Report) -> None:
    print(tally(report), end="\n\n")
    for each, judged in properties_of(report):
        print(f"{each.title:<32}{judged['outcome']}")
        for line in findings_and_advice(judged):
            print(f"  {line}")
    print()
    for level in levels_of(report):
        print(f"{level.who:<32}{level.says}", *[f"  {level.why}"] * bool(level.why), sep="\n")
