"""What the HTML reports share."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def limit_text(check: dict[str, Any]) -> str:
    low, high = check["at_least"], check["at_most"]
    if low is None:
        return f"at most {high:.2f}"
    return f"at least {low:.2f}" if high is None else f"{max(low, 0):.2f} to {high:.2f}"


def render_page(name: str, **values: Any) -> str:
    loader = FileSystemLoader(str(files("mansu_tasks") / "templates"))
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals["limit_text"] = limit_text
    return environment.get_template(f"{name}.html.jinja").render(**values)
