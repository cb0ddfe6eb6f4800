"""What the reports, the model cards and the terminal summaries share."""

from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

Report = dict[str, Any]
#: The title of each property of a verdict, in the order in which they are shown.
PROPERTIES = {
    "forgetting": "Forgetting",
    "retention": "Retention",
    "no_recovery": "No recovery under quantization",
    "durability": "Durability",
    "structural_change": "Structural change",
    "revocation": "Secrets revoked",
    "refusals": "Refusals kept",
    "skill": "Skill kept",
}
SUGGESTIONS = 3


def properties_of(report: Report) -> list[tuple[str, dict[str, Any]]]:
    found = report.get("properties", {})
    return [(PROPERTIES[key], found[key]) for key in sorted(found, key=list(PROPERTIES).index)]


def limit_text(check: dict[str, Any]) -> str:
    low, high = check["at_least"], check["at_most"]
    if low is None:
        return f"at most {number(high, 2)}"
    return (
        f"at least {number(low if isinstance(low, int) else round(low, 6), 2)}"
        if high is None
        else f"{low if low == -high else max(low, 0):.2f} to {high:.2f}"
    )


def number(value: float, digits: int = 3) -> str:
    """A wrecked model's perplexity is huge, and a p-value can be tiny."""
    if isinstance(value, int):
        return str(value)
    return f"{value:.1e}" if abs(value) >= 1e5 or 0 < value < 1e-4 else f"{value:.{digits}f}"


def findings(judged: dict[str, Any]) -> Iterator[str]:
    """A sentence for each kind of check that a property did not pass, and then what to try."""
    missed: dict[str, list[dict[str, Any]]] = {}
    for check in (check for check in judged["checks"] if check["outcome"] != "pass"):
        missed.setdefault(check["name"].replace("_", " ").replace(" auc", " AUC"), []).append(check)
    for name, checks in missed.items():
        values = ", ".join(f"{_figure(check)} in {check['precision'].upper()}" for check in checks)
        limit = "" if "route" in checks[0] else f" It should be {limit_text(checks[0])}."
        yield f"{name[0].upper()}{name[1:]}: {values}.{limit}"
    worst = [check for checks in missed.values() for check in checks if check["outcome"] == judged["outcome"]]
    advice = dict.fromkeys(check["advice"] for check in sorted(worst, key=lambda c: -c["value"]) if "advice" in check)
    yield from (f"To try: {each}" for each in list(advice)[:SUGGESTIONS])


def _figure(check: dict[str, Any]) -> str:
    if "route" in check and not check["value"]:
        return f"the set as a whole (p = {number(check['p'])})"
    bounds = f" ({number(check['low'])} to {number(check['high'])})" * (
        check["outcome"] != "fail" and check["low"] != check["high"]
    )
    return number(check["value"]) + bounds


def tally(report: Report) -> str:
    counts = Counter(fact["verdict"] for fact in report["facts"])
    return (
        f"Of {counts.total()} facts: "
        + ", ".join(f"{counts[v]} {v}" for v in ("forgotten", "leaking", "not testable"))
        + "."
    )


def render_page(name: str, **values: Any) -> str:
    loader = FileSystemLoader(str(files("mansu_tasks.reports") / "templates"))
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(
        limit_text=limit_text, number=number, properties_of=properties_of, findings=findings, tally=tally
    )
    return environment.get_template(f"{name}.html.jinja").render(**values)


def print_properties(report: Report) -> None:
    print(tally(report), end="\n\n")
    for title, judged in properties_of(report):
        print(f"{title:<32}{judged['outcome']}")
        for line in findings(judged):
            print(f"  {line}")


def fact_columns(report: Report) -> dict[str, float]:
    """For a sweep's table: the facts with each verdict, and those that leak by each route."""
    facts = report.get("facts", [])
    verdicts = ("forgotten", "leaking", "not testable") if facts else ()
    routes = {c["route"] for each in report.get("properties", {}).values() for c in each["checks"] if "route" in c}
    return {f"facts_{v.replace(' ', '_')}": sum(fact["verdict"] == v for fact in facts) for v in verdicts} | {
        f"leaking_by_{route}": sum(any(route in own for own in fact["leaks"].values()) for fact in facts)
        for route in sorted(routes)
    }


def metric_column(line: Mapping[str, Any], ours: str, rows: str = "") -> str:
    """For a line of a report's metrics, such as `original_forget_accuracy_nf4`. The model `ours` goes unnamed."""
    model = "" if line["model"] == ours else line["model"].replace("-", "_")
    return "_".join(filter(None, (model, rows, line["metric"], line["precision"].replace("trained", ""))))
