"""The templates' environment, which the dashboard shares with the reports."""

import re
from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from mansu_tasks.reports import findings, numbers
from mansu_tasks.reports.access import levels_of


def with_code(text: str) -> Markup:
    """Text between backticks is set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


@cache
def environment(*packages: str) -> Environment:
    """It finds the templates of these packages and of the reports."""
    loader = ChoiceLoader([PackageLoader(name) for name in (*packages, "mansu_tasks.reports")])
    made = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    made.globals.update(words=findings, numbers=numbers, number=numbers.number, levels_of=levels_of)
    made.filters["with_code"] = with_code
    return made


def render_page(name: str, **values: Any) -> str:
    return environment().get_template(f"{name}.html.jinja").render(**values)
