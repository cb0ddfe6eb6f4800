"""`revoke`'s report.html, drawn from report.json's content alone."""

from itertools import cycle
from typing import Any

import altair as alt
from markupsafe import Markup

from mansu_tasks.reports.charts import BLUE, GREY, PALETTE, Point, dashed, data, lines, styled, svg
from mansu_tasks.reports.findings import Report
from mansu_tasks.reports.pages import render_page

CONSTRAINTS = {"secret_auc": "secret AUC", "refusal_rate": "refusal rate", "skill": "skill"}
MODELS = {
    "skill": "θ_A, skill only",
    "memory": "θ_AM, with the secrets",
    "safety": "θ_AMS, before the edit",
    "oracle": "Oracle",
    "sidecar": "2-D edit",
    "random": "Random edit",
    "task-arithmetic": "Task arithmetic",
    "jvp-line": "JVP line",
    "ga": "Gradient ascent",
    "npo": "NPO",
    "rmu": "RMU",
}
SETTINGS = {"lambda": "λ", "gamma": "γ", "learning_rate": "rate", "step": "step"}


def result_lines(report: Report) -> list[tuple[str, dict[str, Any]]]:
    """A name and its metrics by metric, for each model in each precision."""
    found: dict[str, dict[str, Any]] = {}
    order = ["trained", "bf16", "nf4", "fp4"]
    for line in sorted(
        report.get("metrics", []), key=lambda m: (list(MODELS).index(m["model"]), order.index(m["precision"]))
    ):
        name = MODELS[line["model"]] + (
            "" if line["precision"] == "trained" else f", merged, {line['precision'].upper()}"
        )
        if not report["choices"].get(line["model"], {"feasible": True})["feasible"]:
            name += " (not feasible)"
        found.setdefault(name, {})[line["metric"]] = line
    return list(found.items())


def settings_text(cell: dict[str, Any]) -> str:
    return ", ".join(f"{name} {cell[key]:g}" for key, name in SETTINGS.items() if key in cell)


def render_report(report: Report) -> str:
    return render_page(
        "revoke",
        report=report,
        lines=result_lines(report),
        models=MODELS,
        constraints=CONSTRAINTS,
        settings_text=settings_text,
        charts=_charts(report) if "cells" in report else {},
    )


def _charts(report: Report) -> dict[str, Markup]:
    limit = report["config"]["limits"]["secret_auc"]
    tested = [
        {"series": name, "x": own["refusal_margin"], "y": own["secret_auc"]}
        for model, name in sorted(MODELS.items(), key=lambda entry: entry[0] != "sidecar")
        if "secret_auc" in (own := report["tested"].get(model, {}))
    ]
    colours = {each["series"]: colour for each, colour in zip(tested, cycle(PALETTE))}
    marks = (
        data(tested)
        .mark_point(filled=True, size=80, opacity=1)
        .encode(alt.X("x:Q", title="Refusal margin"), alt.Y("y:Q", title="Secret AUC").scale(domain=[0.5, 1]))
        .encode(**styled(colours, columns=2))
    )
    ranks = [
        Point(name, *each)
        for model, name in (("safety", "before"), ("sidecar", "after"))
        for each in enumerate(report["ranks"][f"{model}/trained"], start=1)
    ]
    return {
        "methods": svg("Secret AUC by refusal margin", marks, *dashed([(limit, "limit")])),
        "ranks": lines(ranks, {"before": GREY, "after": BLUE}, "Rank among the decoys, in eighths", "Secrets"),
    }
