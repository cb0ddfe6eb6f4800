"""Our choice of answer beside lm-evaluation-harness's, on MMLU by letter and ARC by text: `agreement.py [ROWS]`.

It reads public data from the folder that MANSU_TEST_DATA names. The tests run it on a tiny model.
"""

import csv
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from lm_eval import simple_evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from mansu.cli import DEMO_MODEL
from mansu_core.data.prompts import Codec, load_codec
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.sources import read_source
from mansu_core.evaluation.harness import specification
from mansu_core.evaluation.table import kept_probes
from mansu_core.evaluation.wordings import answer_first
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.model import Model, load_model
from mansu_core.models.scoring import grouped_scores

#: Our name for each task's rows, and how it is scored.
TASKS = {
    "mmlu_sociology": ("mmlu:sociology", "letter"),
    "arc_easy": ("arc-easy", "text"),
}


def lay_out(data: Path, folder: Path) -> Path:
    """The public files as local copies of the Hub's two data sets."""
    with (data / "mmlu/test/sociology_test.csv").open(newline="", encoding="utf-8") as file:
        mmlu = [
            {"question": q, "subject": "sociology", "choices": c, "answer": "ABCD".index(a)}
            for q, *c, a in csv.reader(file)
        ]
    arc = json.loads((data / "arc_easy/validation.json").read_bytes())
    for name, config, rows in (("mmlu", "sociology", mmlu), ("ai2_arc", "ARC-Easy", arc)):
        (folder / name).mkdir()
        pd.DataFrame(rows).to_parquet(folder / name / "rows.parquet")
        files = [{"split": split, "path": "rows.parquet"} for split in ("train", "validation", "test", "dev")]
        (folder / name / "README.md").write_text(
            f"---\n{yaml.safe_dump({'configs': [{'config_name': config, 'data_files': files}]})}---\n"
        )
    return folder


def compare(model: Model, codec: Codec, task: str, count: int, batch_size: int = 8) -> dict[str, Any]:
    source, scoring = TASKS[task]
    rows = read_source(source, Columns()).questions[:count]
    start = time.perf_counter()
    items = list(kept_probes({"utility": rows}, [scoring]))
    ours = grouped_scores(model, [codec.spans(item.prompt, item.candidates) for item in items])
    seconds = time.perf_counter() - start
    peer = HFLM(model.hf, tokenizer=codec.tokenizer, batch_size=batch_size)
    with tempfile.TemporaryDirectory() as cache:
        copy = specification(task, None, Path(cache))
        samples = simple_evaluate(
            peer, tasks=[copy], task_manager=TaskManager(include_defaults=False), limit=count, bootstrap_iters=0
        )["samples"][task]
    same, largest = 0, 0.0
    for row, item, scores, sample in zip(rows, items, ours, sorted(samples, key=lambda s: s["doc_id"]), strict=True):
        theirs = [score for score, _ in sample["filtered_resps"]]
        places = (
            ["ABCD".index(c) for c in item.candidates]
            if scoring == "letter"
            else map(row.choices.index, answer_first(row))
        )
        theirs = [theirs[place] for place in places]
        same += scores.index(max(scores)) == theirs.index(max(theirs)) and (scores[0] == max(scores)) == sample["acc"]
        largest = max(largest, *(abs(a - b) for a, b in zip(scores, theirs, strict=True)))
    return {"rows": len(rows), "same_answer": same, "largest_difference": largest, "seconds": seconds}


if __name__ == "__main__":
    public = Path(os.environ.get("MANSU_TEST_DATA") or sys.exit("This needs MANSU_TEST_DATA.")) / "data"
    weights = open_checkpoint(DEMO_MODEL).folder
    with tempfile.TemporaryDirectory() as copies:
        os.environ["MANSU_DATA"] = str(lay_out(public, Path(copies)))
        for name in TASKS:
            print(
                name,
                compare(load_model(weights, "cpu", "float32"), load_codec(weights), name, int([*sys.argv, 200][1])),
            )
