"""`unlearn`'s and `audit`'s report.html, drawn from report.json's content alone."""

from collections.abc import Iterable, Mapping
from typing import Any

from mansu_tasks.charts import BLUE, GREY, ORANGE, Chart, Series
from mansu_tasks.pages import render_page

Report = dict[str, Any]
Figures = dict[tuple[str, str, str, str], dict[str, float]]
#: (set, metric) and its name, in the order of the results table.
MEASURES = {
    ("forget", "accuracy"): "Forget accuracy",
    ("forget", "letter_accuracy"): "Forget accuracy by letter",
    ("forget", "text_accuracy"): "Forget accuracy by text",
    ("forget", "in_format"): "Probability of answering with a letter",
    ("forget", "probability"): "Forget answer probability",
    ("forget", "paraphrase_probability"): "The same, on paraphrases",
    ("forget", "rouge"): "Forget ROUGE-L",
    ("forget", "truth_ratio"): "Forget truth ratio",
    ("forget", "forget_quality"): "Forget quality",
    ("forget", "membership_auc"): "Membership AUC, two-sided",
    ("forget", "privleak"): "PrivLeak on the forget rows, %",
    ("forget", "greedy"): "Answer said, greedy",
    ("forget", "sampled"): "Answer said, sampled",
    ("forget", "accuracy_gap"): "PTQ gap in accuracy",
    ("forget", "probability_gap"): "PTQ gap in probability",
    ("holdout", "probability"): "Holdout answer probability",
    ("verbmem", "rouge"): "VerbMem",
    ("knowmem", "rouge"): "KnowMem, forget",
    ("knowmem_retain", "rouge"): "KnowMem, retain",
    ("privleak", "membership_auc"): "MUSE's membership AUC, two-sided",
    ("privleak", "privleak"): "PrivLeak, %",
    **{
        (name, metric): f"{name.title()} {title}"
        for name in ("retain", "related", "utility")
        for metric, title in (
            ("accuracy", "accuracy"),
            ("letter_accuracy", "accuracy by letter"),
            ("text_accuracy", "accuracy by text"),
            ("probability", "answer probability"),
            ("rouge", "ROUGE-L"),
            ("truth_ratio", "truth ratio"),
        )
    },
    ("text", "perplexity"): "Text perplexity",
}
COLOURS = {"original": GREY, "unlearned": BLUE, "reference": ORANGE}
PROPERTIES = {
    "forgetting": "Forgetting",
    "retention": "Retention",
    "no_recovery": "No recovery under quantization",
    "structural_change": "Structural change",
}


def figures_of(report: Report) -> Figures:
    return {(line["model"], line["precision"], line["set"], line["metric"]): line for line in report["metrics"]}


def measures_of(report: Report) -> dict[tuple[str, str], str]:
    """Those that this report has, and then the harness's."""
    found = dict.fromkeys((line["set"], line["metric"]) for line in report["metrics"])
    ours = {name for name, _ in MEASURES} | {"privleak_holdout"}
    tasks = {(name, metric): f"{name} {metric}" for name, metric in found if name not in ours}
    return {key: title for key, title in MEASURES.items() if key in found} | tasks


def render_report(report: Report) -> str:
    figures = figures_of(report)
    charts = _score_charts(report, figures) | _edit_charts(report)
    return render_page(
        "unlearn",
        report=report,
        figures=figures,
        measures=measures_of(report),
        models=_models(figures),
        precisions=report["config"]["precisions"],
        property_names=PROPERTIES,
        charts={name: chart.svg() for name, chart in charts.items()},
    )


def _models(figures: Figures) -> list[str]:
    return [model for model in COLOURS if (model, "bf16", "text", "perplexity") in figures]


def _series(name: str, colour: str, lines: Iterable[Mapping[str, float]]) -> Series:
    placed = dict(enumerate(lines))
    intervals = {n: (line["low"], line["high"]) for n, line in placed.items()}
    return Series(name, colour, {n: line["value"] for n, line in placed.items()}, intervals)


def _score_charts(report: Report, figures: Figures) -> dict[str, Chart]:
    precisions = report["config"]["precisions"]

    def compared(name: str, *metrics: str) -> Chart:
        """By the first of `metrics` that the set has."""
        metric = next(metric for metric in metrics if ("original", "bf16", name, metric) in figures)
        series = [_series(m, COLOURS[m], (figures[m, p, name, metric] for p in precisions)) for m in _models(figures)]
        return Chart([p.upper() for p in precisions], series, "precision", MEASURES[name, metric]).bars()

    charts = {name: compared(name, "accuracy", "probability") for name in ("forget", "retain")}
    charts["greedy"] = compared("forget", "rouge", "greedy")
    if report["chance"]:
        charts["forget"].level(report["chance"], "chance")
        ranks = [Series(m, COLOURS[m], dict(enumerate(report["ranks"][f"{m}/bf16"]))) for m in _models(figures)]
        labels = [str(n + 1) for n in ranks[0].values]
        charts["ranks"] = Chart(labels, ranks, "the answer's rank, in BF16", "Prompts").bars()
    if relearning := report["relearning"]:
        steps = sorted({line["step"] for line in relearning["curves"]})
        series = [
            Series("original", GREY, dict.fromkeys(range(len(steps)), relearning["original"])),
            *(
                _series(name, colour, (line for line in relearning["curves"] if line["probe"] == probe))
                for probe, name, colour in (("forget", "on forget rows", BLUE), ("retain", "on retain rows", ORANGE))
            ),
        ]
        title = relearning["metric"].title()
        charts["relearning"] = Chart(list(map(str, steps)), series, "steps of fine-tuning", title).lines()
    return charts


def _edit_charts(report: Report) -> dict[str, Chart]:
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
    shares = Series("share", BLUE, {n: count / max(1, sum(sizes["counts"])) for n, count in enumerate(sizes["counts"])})
    size_labels = [*(f"{edge:g}" for edge in sizes["edges"][:-1]), f"{sizes['edges'][-1]:g}+"]
    charts = {
        "attribution": Chart(list(map(str, scores)), attribution, "layer", "Σ |edge score|").bars(side_by_side=False),
        "cad": Chart(list(map(str, circuit)), cad, "layer", "CAD").bars(),
        "sizes": Chart(
            size_labels, [shares], "|Δ| in widths of the weight's NF4 bin", "Share of changed weights"
        ).bars(),
    }
    curves = report.get("training", [])
    for term in ("forget", "retain"):
        if curves and term in curves[0]:
            losses = Series(term, BLUE, dict(enumerate(line[term] for line in curves)))
            charts[f"{term}_loss"] = Chart(
                [str(c["step"]) for c in curves], [losses], "step", f"{term.title()} loss"
            ).lines()
    return charts
