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
from unittest.mock import patch

import torch
from ratios import Line, at_most, run_sections
from running import HERE, Report, measured
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from mansu.cli import DEMO_MODEL, demo_settings, silence_libraries

RELEASE = "77e03f2"


def seconds(report: Report) -> float:
    return float(sum(step["seconds"] for step in report["steps"]))


def against_the_release() -> Iterator[Line]:
    edited = Path(os.environ.get("MANSU_EDITED", HERE.parent / "out/demo/model")).resolve()
    settings = demo_settings() | {"base": DEMO_MODEL, "model": edited}
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=HERE.parent, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for name, installed in (("flows", "mansu"), ("tasks", "mansu_tasks")):
            Path(folder, name).rename(Path(folder, installed))
        ours = measured("audit", "audit", **settings, store=Path(folder, "ours"))
        with patch.dict(os.environ, PYTHONPATH=folder, PYTHONSAFEPATH="1"):
            theirs = measured("audit", "audit-release", **settings, store=Path(folder, "theirs"))
    if "facts" in theirs:
        sys.exit("The release's code was not the one that ran.")
    detail = f"{seconds(ours):.0f} s against {seconds(theirs):.0f} s, on the demo's rows."
    yield at_most("the default audit against release 0.1.0's", seconds(ours) / seconds(theirs), 1.25, detail)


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

        settings = {name: Path(folder, name) for name in ("base", "model", "store")} | {"retain": rows(40)}
        quick = {"precisions": "nf4", "evaluation.require_known": False, "evaluation.max_new_tokens": 2}
        few, many = (measured("audit", f"audit-{n}", **settings, **quick, forget=rows(n)) for n in (500, 5000))
    detail = f"{seconds(many):.0f} s for 5,000 facts against {seconds(few):.0f} s for 500, on a tiny model."
    yield at_most("an audit's time with ten times the facts", seconds(many) / seconds(few), 10, detail)


if __name__ == "__main__":
    silence_libraries()
    run_sections([against_the_release, by_facts])
