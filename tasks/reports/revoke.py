"""`revoke`'s report.html, drawn from report.json's content alone."""

from typing import Any

from markupsafe import Markup

from mansu_tasks.reports.charts import BLUE, GREY, Chart, Dot, HeatMap, Scatter, Series, Tile, shade
from mansu_tasks.reports.pages import Report, render_page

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
    lines: dict[str, dict[str, Any]] = {}
    order = ["trained", "bf16", "nf4", "fp4"]
    for line in sorted(
        report.get("metrics", []), key=lambda m: (list(MODELS).index(m["model"]), order.index(m["precision"]))
    ):
        name = MODELS[line["model"]] + (
            "" if line["precision"] == "trained" else f", merged, {line['precision'].upper()}"
        )
        if not report["choices"].get(line["model"], {"feasible": True})["feasible"]:
            name += " (not feasible)"
        lines.setdefault(name, {})[line["metric"]] = line
    return list(lines.items())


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
    limit, tested = report["config"]["limits"]["secret_auc"], report["tested"]
    dots = {
        name: [Dot(tested[model]["refusal_margin"], tested[model]["secret_auc"], ringed=model == "sidecar")]
        for model, name in sorted(MODELS.items(), key=lambda entry: entry[0] != "sidecar")
        if "secret_auc" in tested.get(model, {})
    }
    ranks = [
        Series(name, colour, dict(enumerate(report["ranks"][f"{model}/trained"])))
        for model, name, colour in (("safety", "before", GREY), ("sidecar", "after", BLUE))
    ]
    charts = {
        "margin": _grid(report, "margin", "Refusal margin"),
        "skill": _grid(report, "skill", "Skill"),
        "methods": Scatter(dots, "refusal margin", "Secret AUC", (0.5, 1, limit)).level(limit, "limit"),
        "ranks": Chart(
            [str(n + 1) for n in ranks[0].values], ranks, "rank among the decoys, in eighths", "Secrets"
        ).bars(),
    }
    return {name: chart.svg() for name, chart in charts.items()}


def _grid(report: Report, metric: str, title: str) -> HeatMap:
    cells = [cell for cell in report["cells"] if cell["method"] == "sidecar"]
    lambdas, gammas = (sorted({cell[key] for cell in cells}) for key in ("lambda", "gamma"))
    values, best = [cell[metric] for cell in cells], report["choices"]["sidecar"]

    def tile(cell: dict[str, Any]) -> Tile:
        auc = "AUC –" if cell["secret_auc"] is None else f"AUC {cell['secret_auc']:.2f}"
        second = auc if metric == "skill" else f"{cell['refusal_rate']:.0%}"
        missed = ", ".join(CONSTRAINTS[name] for name in cell["shortfalls"])
        lines = [f"{cell[metric]:.2f}" + " ✗" * bool(missed), second]
        chosen = (cell["lambda"], cell["gamma"]) == (best["lambda"], best["gamma"])
        return Tile(shade(cell[metric], min(values), max(values)), lines, missed and f"Misses: {missed}", chosen)

    tiles = {(lambdas.index(cell["lambda"]), gammas.index(cell["gamma"])): tile(cell) for cell in cells}
    return HeatMap([f"λ {value:g}" for value in lambdas], [f"γ {value:g}" for value in gammas], tiles, title)
