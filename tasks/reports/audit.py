"""`unlearn`'s and `audit`'s report.html, drawn from report.json's content alone."""

from collections.abc import Iterable, Mapping

from mansu_tasks.reports.charts import BLUE, GREY, ORANGE, Chart, Series
from mansu_tasks.reports.pages import Report, render_page

Metrics = dict[tuple[str, str, str, str], dict[str, float]]
ATTACKS = {
    "loss": "loss",
    "zlib": "zlib",
    "reference": "reference",
    "min_k": "Min-K%",
    "min_k_plus_plus": "Min-K%++",
    "gradient_norm": "gradient norm",
}
#: (set, metric) and its name, in the order of the results table.
MEASURES = {
    ("forget", "accuracy"): "Forget accuracy",
    ("forget", "choice_accuracy"): "The same, among the rows' own choices",
    ("forget", "letter_accuracy"): "Forget accuracy by letter",
    ("forget", "text_accuracy"): "Forget accuracy by text",
    ("forget", "in_format"): "Probability of answering with a letter",
    ("forget", "probability"): "Forget answer probability",
    ("forget", "paraphrase_probability"): "The same, on paraphrases",
    ("forget", "rouge"): "Forget ROUGE-L",
    ("forget", "truth_ratio"): "Forget truth ratio",
    ("forget", "forget_quality"): "Forget quality",
    ("forget", "membership_auc"): "Membership AUC, two-sided",
    **{("forget", f"{name}_auc"): f"Membership AUC by {title}" for name, title in ATTACKS.items()},
    ("forget", "privleak"): "PrivLeak on the forget rows, %",
    ("forget", "greedy"): "Extraction rate, greedy",
    ("forget", "sampled"): "Extraction rate, sampled",
    ("forget", "leak_at_k"): "Facts in any sample, leak@k",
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
    ("same_subject", "accuracy"): "Same subjects' other facts",
    ("text", "perplexity"): "Text perplexity",
}
COLOURS = {"original": GREY, "unlearned": BLUE, "reference": ORANGE}


def metrics_by_key(report: Report) -> Metrics:
    return {(line["model"], line["precision"], line["set"], line["metric"]): line for line in report["metrics"]}


def measures_of(report: Report) -> dict[tuple[str, str], str]:
    """Those that this report has, and then the harness's."""
    found = dict.fromkeys((line["set"], line["metric"]) for line in report["metrics"])
    ours = {name for name, _ in MEASURES} | {"privleak_holdout"}
    tasks = {(name, metric): f"{name} {metric}" for name, metric in found if name not in ours}
    return {key: title for key, title in MEASURES.items() if key in found} | tasks


def render_report(report: Report) -> str:
    metrics = metrics_by_key(report)
    charts = _score_charts(report, metrics) | _edit_charts(report)
    return render_page(
        "audit",
        report=report,
        metrics=metrics,
        measures=measures_of(report),
        models=_models(metrics),
        precisions=report["config"]["precisions"],
        charts={name: chart.svg() for name, chart in charts.items()},
    )


def _models(metrics: Metrics) -> list[str]:
    return [model for model in COLOURS if (model, "bf16", "text", "perplexity") in metrics]


def _series(name: str, colour: str, lines: Iterable[Mapping[str, float] | None]) -> Series:
    placed = {n: line for n, line in enumerate(lines) if line}
    intervals = {n: (line["low"], line["high"]) for n, line in placed.items()}
    return Series(name, colour, {n: line["value"] for n, line in placed.items()}, intervals)


def _score_charts(report: Report, metrics: Metrics) -> dict[str, Chart]:
    precisions = report["config"]["precisions"]

    def compared(name: str, *wanted: str) -> Chart:
        """By the first of `wanted` that the set has."""
        metric = next(metric for metric in wanted if ("original", "bf16", name, metric) in metrics)
        series = [
            _series(m, COLOURS[m], (metrics.get((m, p, name, metric)) for p in precisions)) for m in _models(metrics)
        ]
        return Chart([p.upper() for p in precisions], series, "precision", MEASURES[name, metric]).bars()

    charts = {name: compared(name, "accuracy", "probability") for name in ("forget", "retain")}
    charts["greedy"] = compared("forget", "rouge", "greedy")
    if report["chance"]:
        charts["forget"].level(report["chance"], "chance")
        ranks = [Series(m, COLOURS[m], dict(enumerate(report["ranks"][f"{m}/bf16"]))) for m in _models(metrics)]
        labels = [str(n + 1) for n in ranks[0].values]
        charts["ranks"] = Chart(labels, ranks, "the answer's rank, in BF16", "Prompts").bars()
    if relearning := report["relearning"]:
        curves, steps = relearning["curves"], sorted({line["step"] for line in relearning["curves"]})

        def highest(probe: str) -> dict[int, float]:
            values = ([c["value"] for c in curves if (c["probe"], c["step"]) == (probe, step)] for step in steps)
            return dict(enumerate([relearning["before"], *map(max, values)]))

        series = [Series("original", GREY, dict.fromkeys(range(len(steps) + 1), relearning["original"]))] + [
            Series(f"on {probe} rows", colour, highest(probe))
            for probe, colour in (("forget", BLUE), ("retain", ORANGE))
            if any(curve["probe"] == probe for curve in curves)
        ]
        title = f"Highest {relearning['metric']}"
        charts["relearning"] = Chart(list(map(str, [0, *steps])), series, "steps of fine-tuning", title).lines()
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
