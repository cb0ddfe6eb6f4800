"""What the default audit costs: `auditing.py [SECTION ...]`.

`against_the_release` audits the model that `make demo` wrote, or the one that MANSU_EDITED names, and needs this
clone's history.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from ratios import Line, at_most, run_sections
from running import HERE, measured
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from mansu.cli import DEMO_MODEL, demo_settings, silence_libraries

RELEASE = "77e03f2"


def seconds(name: str, **settings: Any) -> float:
    """The processor time of an audit's steps, from an empty store."""
    with tempfile.TemporaryDirectory() as store:
        report = measured("audit", name, **settings, store=store)
        if ("facts" in report) == ("release" in name):
            sys.exit("The wrong version of mansu ran.")
        manifests = (Path(store, "steps", step["key"], "manifest.json") for step in report["steps"])
        return float(sum(json.loads(path.read_text())["processor_seconds"] for path in manifests))


def against_the_release() -> Iterator[Line]:
    edited = Path(os.environ.get("MANSU_EDITED", HERE.parent / "out/demo/model")).resolve()
    settings = demo_settings() | {"base": DEMO_MODEL, "model": edited}
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=HERE.parent, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for name, installed in (("flows", "mansu"), ("tasks", "mansu_tasks")):
            Path(folder, name).rename(Path(folder, installed))
        ours = seconds("audit", **settings)
        with patch.dict(os.environ, PYTHONPATH=folder, PYTHONSAFEPATH="1"):
            theirs = seconds("audit-release", **settings)
    detail = f"{ours:.0f} s against {theirs:.0f} s of processor time, on the demo's rows."
    yield at_most("the default audit against release 0.1.0's", ours / theirs, 1.25, detail)


def by_facts() -> Iterator[Line]:
    """On a tiny random model, where any step that is not linear stands out most."""
    tokenizer, rng = (
        AutoTokenizer.from_pretrained(DEMO_MODEL).train_new_from_iterator(["What is the mark of"], 300),
        random.Random(0),
    )
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}

    def word() -> str:
        return "".join(rng.choices("bdklmnrstvaeiou", k=5)).title()

    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        for name in ("base", "model"):
            for each in (LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes)), tokenizer):
                each.save_pretrained(Path(folder, name))

        def rows(count: int) -> Path:
            names = {word() + word().lower() for _ in range(count)}
            lines = (
                json.dumps({"question": f"What is the mark of {name}?", "answer": word()}) for name in sorted(names)
            )
            (path := Path(folder, f"{count}.jsonl")).write_text("\n".join(lines))
            return path

        settings = {name: Path(folder, name) for name in ("base", "model")} | {"retain": rows(40)}
        quick = {"precisions": "nf4", "evaluation.require_known": False, "evaluation.max_new_tokens": 2}
        few, many = (seconds(f"audit-{n}", **settings, **quick, forget=rows(n)) for n in (500, 5000))
    detail = f"{many:.0f} s for 5,000 facts against {few:.0f} s for 500, on a tiny model."
    yield at_most("an audit's time with ten times the facts", many / few, 10, detail)


if __name__ == "__main__":
    silence_libraries()
    run_sections([against_the_release, by_facts])
