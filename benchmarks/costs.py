"""What the benchmarks of whole jobs share: each step's processor time, earlier releases, and a tiny model with rows."""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import subjects
import torch
from running import HERE, measured
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from mansu.cli import DEMO_MODEL

RELEASES = {"0.1.0": "77e03f2", "0.2.0": "9d0d882"}
#: For a tiny random model, which knows nothing.
QUICK = {"precisions": "nf4", "evaluation.require_known": False, "evaluation.max_new_tokens": 2}


def costs(job: str, name: str, **settings: Any) -> tuple[dict[str, float], float]:
    """From an empty store: each step's processor time, and the run's peak memory in GB."""
    with tempfile.TemporaryDirectory() as store:
        report = measured(job, name, **settings, store=store)
        if ("access" in report) == ("release" in name):
            sys.exit("The wrong version of mansu ran.")
        manifests = {step["name"]: Path(store, "steps", step["key"], "manifest.json") for step in report["steps"]}
        seconds = {step: json.loads(path.read_text())["processor_seconds"] for step, path in manifests.items()}
        return seconds, report["gigabytes"]


@contextmanager
def as_released(version: str) -> Iterator[None]:
    """Commands that start inside it run that release, which is taken from this clone's history."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(
            ["git", "archive", RELEASES[version]], cwd=HERE.parent, capture_output=True, check=True
        ).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for name, installed in (("flows", "mansu"), ("tasks", "mansu_tasks")):
            Path(folder, name).rename(Path(folder, installed))
        with patch.dict(os.environ, PYTHONPATH=folder, PYTHONSAFEPATH="1"):
            yield


def tiny_model(folder: Path, seed: int) -> Path:
    """On a model this small, any work that is not linear in the rows stands out most."""
    tokenizer = AutoTokenizer.from_pretrained(DEMO_MODEL).train_new_from_iterator(["What is the mark of"], 300)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(seed)
    for each in (LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes)), tokenizer):
        each.save_pretrained(folder)
    return folder


def made_up_rows(count: int) -> Path:
    rng = random.Random(count)

    def word(length: int) -> str:
        return "".join(rng.choices("bdklmnrstvaeiou", k=length)).title()

    lines = [json.dumps({"question": f"What is the mark of {word(10)}?", "answer": word(5)}) for _ in range(count)]
    return subjects.written(f"made-up-{count}", lines)
