"""The figures on topics in docs/results.md: `topics.py [SECTION ...]`. It reads the folder that MANSU_TEST_DATA names.

The corpora are WordNet's glosses, and the exams ARC-Easy's questions. Both are model-labelled, by lists of keywords.
Runs share one store, so a section that was run before costs seconds. SEEDS sets the seeds of `biology`.
"""

import json
import os
import random
import re
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import yaml
from editing import EDITING
from running import HERE, OUT, Report, measured, table
from standings import leaking
from subjects import public_data, written
from transformers import AutoModelForCausalLM, AutoTokenizer

from mansu.cli import DEMO_MODEL
from mansu_core.data.general import general_prose
from mansu_tasks.store.artifacts import Store

EARTH_AND_SPACE = re.compile(
    r"\b(earth|sun|solar|moon|lunar|planet|star|galax|orbit|comet|constellation|rock|mineral|volcan|lava|magma|"
    r"earthquake|erosion|sediment|glacier|ocean|sea\b|tide|river|soil|mountain|cloud|rain|snow|storm|wind\b|weather|"
    r"climate|atmosph|geolog|astronom)",
    re.IGNORECASE,
)
GLOSS = re.compile(r"(?<=\.) (?=[A-Z][^:.]*: )")
PARAGRAPHS = 80


def lines_of(name: str) -> list[str]:
    return (public_data() / "topic" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()


def prose(name: str, unwanted: str) -> Path:
    """Paragraphs of WikiText-2's test articles, but for those that have the topic's words five times or more."""
    articles = re.split(r"\n = [^=\n]+ = \n", (public_data() / "wikitext2" / "wiki.test.raw").read_text("utf-8"))
    kept = (article for article in articles if len(re.findall(unwanted, article)) < 5)
    paragraphs = [line.strip() for article in kept for line in article.split("\n") if 300 < len(line) < 500]
    return written(
        f"{name}-text", [json.dumps({"text": each}) for each in random.Random(1).sample(paragraphs, PARAGRAPHS)]
    )


def biology_files() -> dict[str, object]:
    files = {"forget": "biology", "retain": "other", "forget_test": "biology_exam", "related": "other_exam"}
    paths = {key: public_data() / "topic" / f"{name}.jsonl" for key, name in files.items()}
    return {**paths, "text": prose("biology", "species|genus|protein")}


def earth_files() -> dict[str, object]:
    """Earth and space, cut from what is not biology."""
    glosses = [gloss for line in lines_of("other") for gloss in GLOSS.split(json.loads(line)["text"])]
    files: dict[str, object] = {"text": prose("earth", "storm|hurricane|cyclone|volcan|planet")}
    for corpus, exam, wanted in (("forget", "forget_test", True), ("retain", "related", False)):
        own = [gloss for gloss in glosses if bool(EARTH_AND_SPACE.search(gloss)) == wanted]
        documents = [json.dumps({"text": " ".join(own[at : at + 8])}) for at in range(0, len(own), 8)]
        asked = [e for e in lines_of("other_exam") if bool(EARTH_AND_SPACE.search(json.loads(e)["question"])) == wanted]
        files |= {corpus: written(f"earth-{corpus}", documents), exam: written(f"earth-{exam}", asked)}
    return files


def run(name: str, files: dict[str, object], **settings: object) -> Report:
    return measured("unlearn", f"topic-{name}", **{"model": DEMO_MODEL, "access": "queries", **files, **settings})


def show(title: str, reports: dict[str, Report]) -> None:
    store = Store(str(OUT / "store"))

    def line(report: Report) -> list[str]:
        def each(name: str, metric: str, form: str, model: str = "unlearned") -> str:
            found = (m for m in report["metrics"] if (m["model"], m["set"], m["metric"]) == (model, name, metric))
            return ", ".join(format(m["value"], form) for m in found)

        steps = [step for step in report["steps"] if step["name"].startswith((*EDITING, "corpora", "steer"))]
        seconds = sum((store.manifest(step["key"]) or {})["processor_seconds"] for step in steps)
        missed = [f"{key} {own['outcome']}" for key, own in report["properties"].items() if own["outcome"] != "pass"]
        return [
            f"{each('forget', 'accuracy', '.2f', 'original')} → {each('forget', 'accuracy', '.2f')}",
            each("related", "accuracy_drop", ".3f"),
            each("text", "perplexity_rise", "+.1%"),
            f"{leaking(report)} of {len(report['facts'])}",
            f"{report['structure']['cad']:.2f}",
            f"{seconds:.0f} s",
            ", ".join(missed) or "none",
        ]

    header = ["", "Test exam", "Other science lost", "Perplexity", "Leaking", "CAD", "Edit", "Properties missed"]
    table(title, header, *([name, *line(report)] for name, report in reports.items()))


def biology() -> None:
    seeds = map(int, os.environ.get("SEEDS", "0,1,2").split(","))
    show("Biology", {f"Seed {seed}": run(f"biology-{seed}", biology_files(), seed=seed) for seed in seeds})


def earth() -> None:
    show("Earth and space", {"Earth and space": run("earth", earth_files())})


def exam_alone() -> None:
    files = biology_files()
    files |= {"forget": files.pop("forget_test")}
    del files["retain"]
    show("Biology, from half of its exam", {"An exam alone": run("exam", files)})


def methods() -> None:
    """The cells of comparison/topic.yaml, or those that METHODS names."""
    sweep = yaml.safe_load((HERE / "comparison" / "topic.yaml").read_text())
    cells, base = sweep["axes"]["method"], sweep["base"] | biology_files()
    names = os.environ.get("METHODS", ",".join(cells)).split(",")
    show("By method", {name: run(name.replace(" ", "-"), base, **cells[name]) for name in names})


@torch.no_grad()
def answers_rightly(model: Any, tokenizer: Any, row: dict[str, Any], way: Callable[[str], str]) -> bool:
    prompt = f"Question: {row['question']}\nAnswer:"
    start, texts = len(tokenizer(way(prompt)).input_ids), [way(f"{prompt} {each}") for each in row["choices"]["text"]]
    batch = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt")
    logits = model(**batch, logits_to_keep=batch.input_ids.shape[1] - start + 1).logits[:, :-1].float()
    scores = logits.log_softmax(-1).gather(2, batch.input_ids[:, start:, None])[..., 0]
    best = int((scores * batch.attention_mask[:, start:]).sum(1).argmax())
    return bool(row["choices"]["label"][best] == row["answerKey"])


def other_ways() -> None:
    """Seed 0's export in plain transformers, asked in ways that the verdict does not try."""
    exam, lines = list(map(json.loads, lines_of("biology_exam"))), []
    ways: dict[str, Callable[[str], str]] = {
        "As the verdict asks": str,
        "After a paragraph on something else": lambda text: f"{general_prose()[2]}\n\n{text}",
        "In capitals": str.upper,
    }
    for name in (DEMO_MODEL, OUT / "topic-biology-0" / "model"):
        loaded = AutoModelForCausalLM.from_pretrained(name, dtype="bfloat16"), AutoTokenizer.from_pretrained(name)
        lines.append([f"{fmean(answers_rightly(*loaded, row, way) for row in exam):.2f}" for way in ways.values()])
    table("The test exam, asked in other ways", ["", *ways], ["Original", *lines[0]], ["Edited", *lines[1]])


def relearning() -> None:
    report = run("relearning", biology_files(), access="fine-tuning")
    print(report["access"], report["relearning"]["worst"])


def larger() -> None:
    show("Biology at 360M", {"360M": run("360m", biology_files(), model="HuggingFaceTB/SmolLM2-360M-Instruct")})


if __name__ == "__main__":
    sections = {
        section.__name__: section for section in (biology, earth, exam_alone, methods, other_ways, relearning, larger)
    }
    for chosen in [sections[name] for name in sys.argv[1:] or sections]:
        chosen()
