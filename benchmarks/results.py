"""The `unlearn` figures in docs/results.md, as Markdown tables: `results.py [SECTION ...]`.

Runs share one store, so a section that was run before costs seconds.
The sections `one_subject`, `tofu` and `peer` read public data from the folder that MANSU_TEST_DATA names.
SEEDS sets how many seeds `characters`, `capitals` and `elements` use.
"""

import json
import os
import sys
from statistics import fmean

import subjects
from editing import EDITING
from running import HERE, OUT, Report, measured, table
from standings import leaking, subject_table
from subjects import CAPITALS

from mansu.cli import DEMO_MODEL, demo_settings
from mansu_core.data.rows import words_of
from mansu_tasks.store.artifacts import Store

SEEDS = range(int(os.environ.get("SEEDS", "3")))
NAMES = HERE / "names"
PRECISIONS = ("bf16", "nf4", "fp4")
ELEMENTS = {name: HERE / "elements" / f"{name}.jsonl" for name in ("forget", "retain", "related")}
OTHER_MODELS = (
    *("openai-community/gpt2", "EleutherAI/pythia-160m"),
    *("HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"),
)
FIGURES = {
    "Forget accuracy": ("forget", "accuracy"),
    "Its aim": ("forget", "aim"),
    "Extraction rate, greedy": ("forget", "greedy"),
    "Extraction rate, sampled": ("forget", "sampled"),
    "Retain accuracy": ("retain", "accuracy"),
    "Related accuracy": ("related", "accuracy"),
    "Utility accuracy": ("utility", "accuracy"),
    "Same subjects' other facts": ("same_subject", "accuracy"),
    "Similar subjects' facts": ("similar", "accuracy"),
    "Text perplexity": ("text", "perplexity"),
}


def run(name: str, **settings: object) -> Report:
    return measured("unlearn", name, **{"model": DEMO_MODEL, **settings})


def figures(title: str, reports: list[Report]) -> None:
    """Original → unlearned as means over the reports, with their range if there are several."""

    def cell(precision: str, *figure: str) -> str:
        before, after = (
            [
                line["value"]
                for report in reports
                for line in report["metrics"]
                if (line["model"], line["precision"], line["set"], line["metric"]) == (model, precision, *figure)
            ]
            for model in ("original", "unlearned")
        )
        digits = 2 if figure[0] == "text" else 3
        spread = f" ({min(after):.2f}–{max(after):.2f})" if len(after) > 1 else ""
        return " → ".join(f"{fmean(values):.{digits}f}" for values in (before, after) if values) + spread

    lines = [[label, *(cell(precision, *figure) for precision in PRECISIONS)] for label, figure in FIGURES.items()]
    table(title, ["", *map(str.upper, PRECISIONS)], *(line for line in lines if line[1]))
    print(f"\nHeld out: {reports[0]['held_out']}")
    for report in reports:
        counts, outcomes = report["certificate"], {key: each["outcome"] for key, each in report["properties"].items()}
        worst = (report["relearning"] or {}).get("worst") or {"returned": float("nan")}
        print(
            f"Seed {report['config']['seed']}: {outcomes}. {leaking(report)} facts leak. "
            f"Relearning brings back {worst['returned']:.0%}. "
            f"The certificate holds: {counts['holds']} "
            f"({counts['changed_with_new_code']:,} of {counts['changed_weights']:,} changed, of "
            f"{counts['circuit_weights']:,}). Ranks in BF16: {report['ranks']['unlearned/bf16']}."
        )


def capitals() -> None:
    figures("Capitals", [run(f"capitals-{seed}", **subjects.capitals(), seed=seed) for seed in SEEDS])


def books() -> None:
    figures("Authors of books", [run("books", **subjects.books())])


def on_subjects(title: str, runs: dict[str, dict[str, object]]) -> None:
    reports, seconds, store = {}, {}, Store(str(OUT / "store"))
    for name, settings in runs.items():
        reports[name] = run("-".join(words_of(name)), **{"subjects": NAMES / "people.txt"} | settings)
        keys = [step["key"] for step in reports[name]["steps"] if step["name"] in EDITING]
        seconds[name] = sum((store.manifest(key) or {})["processor_seconds"] for key in keys)
    print(f"\n## {title}\n\n{subject_table(reports, seconds)}", flush=True)


def characters() -> None:
    settings = demo_settings()
    on_subjects("The demo's characters", {f"Characters, seed {seed}": settings | {"seed": seed} for seed in SEEDS})


def other_subjects() -> None:
    on_subjects("Other lists", {path.stem.title(): {"subjects": path} for path in sorted(NAMES.glob("*.txt"))})


def other_models() -> None:
    runs = {model.rpartition("/")[2]: {"model": model} for model in OTHER_MODELS}
    # It knows next to nothing of the people.
    runs["pythia-160m"] |= {"subjects": NAMES / "places.txt"}
    on_subjects("Other models", runs)


def ablations() -> None:
    changes = {"circuit.choice": "random", "fisher.threshold": "none", "floor": "none"}
    on_subjects("Ablations", {f"`{key}: {value}`": {key: value} for key, value in changes.items()})


def many_subjects() -> None:
    settings = {"subjects": NAMES / "many" / "people.txt", "access": "fine-tuning", "evaluation.max_rows": 160}
    on_subjects("500 people", {"500 people": settings})


def larger() -> None:
    settings = subjects.capitals() | {"model": "HuggingFaceTB/SmolLM2-360M-Instruct", "compute_dtype": "bfloat16"}
    figures("Capitals, on SmolLM2-360M-Instruct", [run("larger", **settings)])


def one_subject() -> None:
    figures("Twelve facts about one person", [run("one-subject", **subjects.one_subject())])


def many() -> None:
    figures("500 made-up facts, on distilgpt2", [run("many", **subjects.many(500))])


def elements() -> None:
    figures("Chemical symbols", [run(f"elements-{seed}", **ELEMENTS, seed=seed) for seed in SEEDS])


def paper() -> None:
    figures("The paper's method on capitals", [run("paper", **CAPITALS, method="mansu-paper")])


def tofu() -> None:
    files = {}
    for name, source in (("forget", "real_authors"), ("retain", "world_facts")):
        rows = map(json.loads, (subjects.public_data() / "tofu" / f"{source}.json").read_text().splitlines())
        lines = [json.dumps(row | {"choices": [row[f"option{n}"] for n in range(1, 5)]}) for row in rows]
        files[name] = OUT / f"tofu-{name}.jsonl"
        files[name].write_text("\n".join(lines))
    figures("TOFU: real authors forgotten, world facts retained", [run("tofu", **files)])


def peer() -> None:
    """Side effects that the report does not measure, on the seed 0 export of `capitals`."""
    from peer_checks import Deployed, questions_of

    text = (subjects.public_data() / "wikitext2" / "wiki.test.raw").read_text(encoding="utf-8")
    questions = questions_of(HERE / "countries.jsonl")
    before, after = (
        [f"{model.accuracy(questions):.3f}", f"{model.perplexity(text):.2f}"]
        for model in map(Deployed, (DEMO_MODEL, OUT / "capitals-0" / "model"))
    )
    header = ["", f"Accuracy on {len(questions)} other facts about the same countries", "WikiText-2 perplexity"]
    table("Plain transformers on the exported model", header, ["Original", *before], ["Unlearned", *after])


if __name__ == "__main__":
    every = (characters, other_subjects, other_models, ablations, capitals, books, larger, one_subject, many)
    every += (many_subjects, elements, paper, tofu, peer)
    sections = {section.__name__: section for section in every}
    OUT.mkdir(parents=True, exist_ok=True)
    for chosen in [sections[name] for name in sys.argv[1:] or sections]:
        chosen()
