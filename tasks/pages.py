"""What the HTML reports share."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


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
    loader = FileSystemLoader(str(files("mansu_tasks") / "templates"))
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(limit_text=limit_text, number=number)
    return environment.get_template(f"{name}.html.jinja").render(**values)
