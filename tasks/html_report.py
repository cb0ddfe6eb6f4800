"""`unlearn`'s report.html, drawn from report.json's content alone."""

from typing import Any

from markupsafe import Markup

from mansu_core.settings import PRECISIONS
from mansu_tasks.charts import BLUE, GREY, Chart, Series
from mansu_tasks.pages import render_page

Report = dict[str, Any]
Figures = dict[tuple[str, str, str, str], dict[str, float]]
#: (set, metric) and its name, in the order of the results table.
MEASURES = {
    ("forget", "accuracy"): "Forget accuracy",
    ("forget", "probability"): "Forget answer probability",
    ("forget", "greedy"): "Answer said, greedy",
    ("forget", "sampled"): "Answer said, sampled",
    ("forget", "accuracy_gap"): "PTQ gap in accuracy",
    ("forget", "probability_gap"): "PTQ gap in probability",
    ("retain", "accuracy"): "Retain accuracy",
    ("retain", "probability"): "Retain answer probability",
    ("related", "accuracy"): "Related accuracy",
    ("utility", "accuracy"): "Utility accuracy",
    ("text", "perplexity"): "Text perplexity",
}
PROPERTIES = {
    "forgetting": "Forgetting",
    "retention": "Retention",
    "no_recovery": "No recovery under quantization",
    "structural_change": "Structural change",
}


def figures_of(report: Report) -> Figures:
    return {(line["model"], line["precision"], line["set"], line["metric"]): line for line in report["metrics"]}


def render_report(report: Report) -> str:
    figures = figures_of(report)
    return render_page(
        "unlearn",
        report=report,
        figures=figures,
        measures={key: name for key, name in MEASURES.items() if ("unlearned", "nf4", *key) in figures},
        precisions=PRECISIONS,
        property_names=PROPERTIES,
        charts=_charts(report, figures),
    )


def _charts(report: Report, figures: Figures) -> dict[str, Markup]:
    def before_and_after(name: str, metric: str) -> Chart:
        series = []
        for model, colour in (("original", GREY), ("unlearned", BLUE)):
            lines = dict(enumerate(figures[model, precision, name, metric] for precision in PRECISIONS))
            intervals = {n: (line["low"], line["high"]) for n, line in lines.items()}
            series.append(Series(model, colour, {n: line["value"] for n, line in lines.items()}, intervals))
        return Chart([p.upper() for p in PRECISIONS], series, "precision", MEASURES[name, metric]).bars()

    def curve(term: str, title: str) -> Chart:
        losses = Series(term, BLUE, dict(enumerate(line[term] for line in report["training"])))
        return Chart([str(line["step"]) for line in report["training"]], [losses], "step", title).lines()

    scores, circuit = dict(enumerate(report["circuit"]["layer_scores"])), report["circuit"]["layers"]
    attribution = [
        Series("outside", GREY, {layer: score for layer, score in scores.items() if layer not in circuit}),
        Series("circuit", BLUE, {layer: scores[layer] for layer in circuit}),
    ]
    cad = [
        Series(name, colour, dict(enumerate(line[key] for line in report["structure"]["layers"])))
        for name, colour, key in (("random signs", GREY, "control"), ("the edit", BLUE, "cad"))
    ]
    sizes = report["certificate"]["update_sizes"]
    shares = {n: count / max(1, sum(sizes["counts"])) for n, count in enumerate(sizes["counts"])}
    size_labels = [*(f"{edge:g}" for edge in sizes["edges"][:-1]), f"{sizes['edges'][-1]:g}+"]
    ranks = [
        Series(model, colour, dict(enumerate(report["ranks"][f"{model}/bf16"])))
        for model, colour in (("original", GREY), ("unlearned", BLUE))
    ]
    charts = {
        "forget": before_and_after("forget", "accuracy").level(report["chance"], "chance"),
        "greedy": before_and_after("forget", "greedy"),
        "retain": before_and_after("retain", "accuracy"),
        "ranks": Chart([str(n + 1) for n in ranks[0].values], ranks, "the answer's rank, in BF16", "Prompts").bars(),
        "attribution": Chart(list(map(str, scores)), attribution, "layer", "Σ |edge score|").bars(side_by_side=False),
        "cad": Chart(list(map(str, circuit)), cad, "layer", "CAD").bars(),
        "sizes": Chart(
            size_labels,
            [Series("share", BLUE, shares)],
            "|Δ| in widths of the weight's NF4 bin",
            "Share of changed weights",
        ).bars(),
        "forget_loss": curve("forget", "Forget loss"),
        "retain_loss": curve("retain", "Retain KL"),
    }
    return {name: chart.svg() for name, chart in charts.items()}
