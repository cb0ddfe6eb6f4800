"""What the reports, the model cards and the terminal summaries share."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

Report = dict[str, Any]
#: The title of each property of a verdict, in the order in which they are shown.
PROPERTIES = {
    "forgetting": "Forgetting",
    "retention": "Retention",
    "no_recovery": "No recovery under quantization",
    "structural_change": "Structural change",
    "revocation": "Secrets revoked",
    "refusals": "Refusals kept",
    "skill": "Skill kept",
}


def properties_of(report: Report) -> list[tuple[str, dict[str, Any]]]:
    found = report.get("properties", {})
    return [(PROPERTIES[key], found[key]) for key in sorted(found, key=list(PROPERTIES).index)]


def limit_text(check: dict[str, Any]) -> str:
    low, high = check["at_least"], check["at_most"]
    if low is None:
        return f"at most {high:.2f}"
    return f"at least {low:.2f}" if high is None else f"{low if low == -high else max(low, 0):.2f} to {high:.2f}"


def number(value: float, digits: int = 3) -> str:
    """A wrecked model's perplexity is huge, and a p-value can be tiny."""
    return f"{value:.1e}" if abs(value) >= 1e5 or 0 < value < 1e-4 else f"{value:.{digits}f}"


def check_text(check: dict[str, Any]) -> str:
    name = check["name"].replace("_", " ").replace(" auc", " AUC")
    return (
        f"{name} in {check['precision'].upper()} is {number(check['value'])} "
        f"({number(check['low'])} to {number(check['high'])}), and should be {limit_text(check)}"
    )


def render_page(name: str, **values: Any) -> str:
    loader = FileSystemLoader(str(files("mansu_tasks.reports") / "templates"))
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(limit_text=limit_text, number=number, properties_of=properties_of)
    return environment.get_template(f"{name}.html.jinja").render(**values)


def print_properties(report: Report) -> None:
    for title, judged in properties_of(report):
        print(f"{title:<32}{judged['outcome']}")
        for check in judged["checks"]:
            if check["outcome"] == judged["outcome"] != "pass":
                print(f"  {check_text(check)}")


def metric_column(line: Mapping[str, Any], ours: str, rows: str = "") -> str:
    """For a line of a report's metrics, such as `original_forget_accuracy_nf4`. The model `ours` goes unnamed."""
    model = "" if line["model"] == ours else line["model"].replace("-", "_")
    return "_".join(filter(None, (model, rows, line["metric"], line["precision"].replace("trained", ""))))
