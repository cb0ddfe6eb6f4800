"""The docs say what the code does: its keys with their defaults, its flags and its methods."""

import re

import pytest
import yaml
from helpers import ROOT
from pydantic import BaseModel, TypeAdapter

from mansu.cli import make_parser
from mansu.jobs import JOBS
from mansu_core.evaluation.routes import ROUTES
from mansu_core.unlearn.methods import METHODS

REFERENCE = (ROOT / "docs" / "reference.md").read_text()


def fields_of(settings, prefix=""):
    for name, field in settings.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from fields_of(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def documented(job):
    """Each key of the job, with the text of its default."""
    for title, section in re.findall(r"^### Keys of (.*)\n((?:(?!#).*\n)*)", REFERENCE, re.M):
        if title == "every job" or f"`{job}`" in title:
            for key, default in re.findall(r"^\| `(\S+)` \| (.*?) \|", section, re.M):
                if "STAGE" not in key:
                    yield key, default
                    continue
                for stage, own in zip(("skill", "memory", "safety"), default.split(", ") * 3, strict=False):
                    yield key.replace("STAGE", stage), own


@pytest.mark.parametrize("job", JOBS)
def test_the_reference_has_exactly_the_keys_and_their_defaults(job):
    fields = dict(fields_of(JOBS[job].config))
    assert sorted(key for key, _ in documented(job)) == sorted(fields)
    for key, text in documented(job):
        if (field := fields[key]).is_required() or field.default_factory or key == "out":
            assert text == ("required" if field.is_required() and key != "out" else "see text"), key
        else:
            assert TypeAdapter(field.annotation).validate_python(yaml.safe_load(text.strip("`"))) == field.default, key


def commands(parser):
    groups = [action.choices for action in parser._actions if isinstance(action.choices, dict)]
    return [each for group in groups for inner in group.values() for each in commands(inner)] or [parser]


def test_the_reference_has_every_command_and_flag():
    options = dict(re.findall(r"^(\w[\w ]+): +(.*)", REFERENCE, re.M))
    for parser in commands(make_parser()):
        usage = re.search(rf"^{parser.prog} .*", REFERENCE, re.M)[0]
        usage = re.sub(r"\[((?:ROW |REQUEST )?OPTIONS)\]", lambda found: options[found[1]], usage)
        assert set(re.findall(r"--[\w-]+", usage)) == set(re.findall(r"--[\w-]+", parser.format_usage())), parser.prog


def test_every_method_is_described():
    assert [name for name in METHODS if f"`{name}`" not in (ROOT / "docs" / "methods.md").read_text()] == []


def test_every_route_is_described():
    assert [name for name in ROUTES if f"`{name}`" not in (ROOT / "docs" / "verdict.md").read_text()] == []


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)
