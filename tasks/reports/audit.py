"""`unlearn`'s and `audit`'s report.html, drawn from report.json's content alone."""

from functools import partial

from markupsafe import Markup

from mansu_core.evaluation.verdict import LEVEL
from mansu_tasks.reports.charts import BLUE, GREY, ORANGE, Point, bars, dots, lines
from mansu_tasks.reports.findings import Report, digits_for, format_name
from mansu_tasks.reports.pages import render_page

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
    ("forget", "aim"): "Its aim, the accuracy of strangers or the reference",
    ("forget", "choice_accuracy"): "Forget accuracy among the rows' own choices",
    ("forget", "letter_accuracy"): "Forget accuracy by letter",
    ("forget", "text_accuracy"): "Forget accuracy by text",
    ("forget", "normalised_accuracy"): "Forget accuracy, length-normalised",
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
            ("normalised_accuracy", "accuracy, length-normalised"),
            ("probability", "answer probability"),
            ("rouge", "ROUGE-L"),
            ("truth_ratio", "truth ratio"),
        )
    },
    ("utility", "model_utility"): "Model Utility",
    ("same_subject", "accuracy"): "Same subjects' other facts",
    ("same_subject", "aim"): "The same, for their strangers or the reference",
    ("similar", "accuracy"): "Similar subjects' facts",
    ("text", "perplexity"): "Text perplexity",
}
COLOURS = {"original": GREY, "unlearned": BLUE, "reference": ORANGE}


def metrics_by_key(report: Report) -> Metrics:
    return {(line["model"], line["precision"], line["set"], line["metric"]): line for line in report["metrics"]}


def measures_of(report: Report) -> dict[tuple[str, str], str]:
    """Those that this report has, and then the harness's."""
    found = dict.fromkeys((line["set"], line["metric"]) for line in report["metrics"])
    ours = {name for name, _ in MEASURES} | {"privleak_holdout", "stranger"}
    tasks = {(name, metric): f"{name} {metric}" for name, metric in found if name not in ours}
    return {key: title for key, title in MEASURES.items() if key in found} | tasks


def render_report(report: Report) -> str:
    metrics = metrics_by_key(report)
    return render_page(
        "audit",
        report=report,
        metrics=metrics,
        measures=measures_of(report),
        models=_models(metrics),
        digits=partial(digits_for, report),
        level=LEVEL,
        precisions=report["config"]["precisions"],
        charts=_score_charts(report, metrics) | (_edit_charts(report) if report["structure"] else {}),
    )


def _models(metrics: Metrics) -> list[str]:
    return [model for model in COLOURS if any(key[0] == model for key in metrics)]


def _score_charts(report: Report, metrics: Metrics) -> dict[str, Markup]:
    colours, chance = {model: COLOURS[model] for model in _models(metrics)}, report["chance"]
    main = report["config"]["precisions"][0]

    def compared(name: str, *wanted: str) -> Markup:
        """By the first of `wanted` that the set has."""
        metric = next(metric for metric in wanted if ("original", main, name, metric) in metrics)
        points = [
            Point(model, precision.upper(), line["value"], line["low"], line["high"])
            for precision in report["config"]["precisions"]
            for model in colours
            if (line := metrics.get((model, precision, name, metric)))
        ]
        aims = {report["aim"]: "aim", chance: "chance"} if chance and (name, metric) == ("forget", "accuracy") else {}
        levels = list(aims.items())
        return dots(points, colours, "Format", MEASURES[name, metric], levels)

    charts = {name: compared(name, "accuracy", "probability") for name in ("forget", "retain")}
    charts["greedy"] = compared("forget", "rouge", "greedy")
    if chance:
        ranks = [Point(m, *each) for m in colours for each in enumerate(report["ranks"][f"{m}/{main}"], start=1)]
        charts["ranks"] = lines(ranks, colours, f"The answer's rank, in {format_name(main)}", "Prompts")
    if relearning := report["relearning"]:
        highest: dict[tuple[str, int], float] = {}
        for curve in sorted(relearning["curves"], key=lambda curve: curve["value"]):
            name = "on forget rows" if curve["probe"] == "forget" else "on retain rows or text"
            highest |= {(name, 0): relearning["before"], (name, curve["step"]): curve["value"]}
        highest |= {("original", step): relearning["original"] for _, step in highest}
        shown = {"original": GREY, "on forget rows": BLUE, "on retain rows or text": ORANGE}
        charts["relearning"] = lines(
            [Point(*key, value) for key, value in highest.items()],
            {name: colour for name, colour in shown.items() if (name, 0) in highest},
            "Steps of fine-tuning",
            f"Highest {relearning['metric']}",
        )
    return charts


def _edit_charts(report: Report) -> dict[str, Markup]:
    circuit, sizes = report["circuit"], report["certificate"]["update_sizes"]
    scores = [
        Point("circuit" if layer in circuit["layers"] else "outside", layer, score)
        for layer, score in enumerate(circuit["layer_scores"])
    ]
    work = [Point("", line["layer"], line["work_left"]) for line in report["structure"]["layers"]]
    labels = [*(f"{edge:g}" for edge in sizes["edges"][:-1]), f"{sizes['edges'][-1]:g}+"]
    shares = [Point("", x, n / max(1, sum(sizes["counts"]))) for x, n in zip(labels, sizes["counts"], strict=True)]
    charts = {
        "attribution": bars(scores, {"outside": GREY, "circuit": BLUE}, "Layer", "Σ |edge score|"),
        "cad": dots(work, {"": BLUE}, "Layer", "Share of its work left"),
        "sizes": bars(shares, {"": BLUE}, "|Δ| in widths of the weight's NF4 bin", "Share of changed weights"),
    }
    curves = report.get("training", [])
    for term in (term for term in ("forget", "retain") if curves and term in curves[0]):
        losses = [Point("", line["step"], line[term]) for line in curves]
        charts[f"{term}_loss"] = lines(losses, {"": BLUE}, "Step", f"{term.title()} loss")
    return charts
