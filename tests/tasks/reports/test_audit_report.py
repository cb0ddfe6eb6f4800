import re

from browsing import text_of
from helpers import scoring

from mansu.jobs import JOBS
from mansu_tasks.reports.audit import render_report
from mansu_tasks.reports.findings import headline


def test_the_first_sentence_says_whether_to_ship_and_why(first_run):
    passed, unsure, failed = (scoring(first_run.report, verdict) for verdict in ("pass", "inconclusive", "fail"))
    assert headline(passed).startswith("This model can ship in BF16 and NF4: no fact leaks")
    assert headline(unsure).endswith("yet: nothing fails, but the evidence does not show that it keeps what it should.")
    assert headline(failed) == "Do not ship this model: it loses too much that it should keep."
    del passed["facts"]
    assert headline(passed).startswith("Do not ship this model yet: it passed only the weaker tests")


def test_the_grid_marks_each_leak_under_its_route_and_format(first_run):
    report = scoring(first_run.report, "fail")
    report["properties"]["forgetting"]["outcome"] = "fail"
    report["facts"][1] |= {"verdict": "leaking", "leaks": {"nf4": ["question"]}}
    page = render_report(report)
    parts = ("1 of 6 facts leaks in NF4, and it loses", "What to do next", "Each fact, by attack", "Before and after")
    assert sorted(parts, key=page.index) == list(parts) and "`" not in text_of(page)
    marked = [
        (caption, route)
        for caption, grid in re.findall(r"(?s)<caption>(\w+)</caption>(.*?)</table>", page)
        if "line-2" in grid
        for route, sign in zip(
            re.findall(r"<span>(.*?)</span>", grid),
            re.findall(r"<td.*?>(.)</td>", re.search(r"<th>line-2</th>.*", grid)[0]),
            strict=True,
        )
        if sign == "✗"
    ]
    assert marked == [("NF4", "question")]


def test_the_terminals_columns_stay_apart_and_aligned(first_run, capsys):
    huge = [
        line | {"value": 54321.5} if line["metric"] == "perplexity" else line for line in first_run.report["metrics"]
    ]
    JOBS["unlearn"].print_summary(first_run.report | {"metrics": huge})
    table = capsys.readouterr().out.split("\n\n")[0].strip().splitlines()
    assert re.split(" {2,}", table[-1]) == ["Text perplexity", *["54321.50 -> 54321.50"] * 2]
    assert len(table[0]) == len(table[-1])
