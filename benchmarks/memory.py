"""Whole runs from an empty store, with their time and peak memory: `memory.py [SECTION ...]`.

Section `llama_8b` runs when there is a GPU. The others run on the CPU.
"""

import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from ratios import Line, at_most, run_sections
from running import OUT, Report, measured
from subjects import CAPITALS
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import mansu
from mansu.cli import DEMO_MODEL, silence_libraries
from mansu.jobs.audit.memory import row_lengths
from mansu.jobs.unlearn.memory import TrainingMemoryCheck
from mansu_core.data.prompts import load_codec
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.sources import read_source
from mansu_core.models.checkpoint import open_checkpoint
from mansu_tasks.store.artifacts import Store

LLAMA_3 = {"vocab_size": 128256, "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 2048}
LLAMA_SMALL = {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 24, "tie_word_embeddings": True}
LLAMA_WIDE = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 6, "vocab_size": 49152}
LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True}
LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "tie_word_embeddings": False}
#: What docs/memory.md gives for 8B on 40 GB.
FRUGAL = {"resources.eight_bit_state": True, "resources.checkpointing": True}
#: Every step and the default batch, with few rows and one turn through training's precisions.
SHORT = {
    "train.steps": 4,
    "train.candidates": 1,
    "attribution.steps": 1,
    "precisions": "nf4",
    "relearn.steps": 1,
    "evaluation.max_new_tokens": 1,
    "evaluation.max_rows": 4,
    "evaluation.require_known": False,
    "guard_utility": False,
}


def first_rows(folder: Path, count: int) -> dict[str, Any]:
    """Of the capitals."""
    files = {name: folder / f"{name}.jsonl" for name in ("forget", "retain")}
    for name, path in files.items():
        path.write_text("\n".join(Path(CAPITALS[name]).read_text().splitlines()[:count]))
    return files


def random_llama(folder: Path, shape: dict[str, Any], device: str = "cpu") -> Path:
    """In shards, with the demo model's tokenizer."""
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA_3 | shape), dtype=torch.bfloat16)
    model.save_pretrained(folder / "model", max_shard_size="200MB")
    AutoTokenizer.from_pretrained(DEMO_MODEL).save_pretrained(folder / "model")
    return folder / "model"


def cold(name: str, **settings: Any) -> Report:
    shutil.rmtree(store := OUT / f"{name}-store", ignore_errors=True)
    return measured("unlearn", name, store=store, device="cpu", **settings)


def against_estimate(name: str, report: Report, peak: float) -> Line:
    config = mansu.UnlearnConfig(**report["config"])
    folder, rows = open_checkpoint(config.model).folder, read_source(config.forget, Columns()).questions
    check = TrainingMemoryCheck(
        folder, report["device"] != "cpu", row_lengths(load_codec(folder), rows, config.scoring), facts=True
    )
    estimate = check.peak(config, {})
    detail = f"Estimated {estimate:.1f} GB, measured {peak:.1f} GB."
    return at_most(f"the memory estimate's error for {name}", abs(estimate / peak - 1), 0.25, detail)


def capitals() -> Iterator[Line]:
    report = cold("capitals", **CAPITALS)
    store = Store(report["config"]["store"])
    manifests = {step["name"]: store.manifest(step["key"]) for step in report["steps"]}
    compute = sum(manifest["seconds"] for manifest in manifests.values())
    detail = f"{report['seconds']:.0f} s against {compute:.0f} s."
    yield at_most("a cold run against its steps' compute", report["seconds"] / compute, 1.15, detail)
    yield at_most("the capitals against 10 minutes", report["seconds"] / 600, 1, f"It has {len(manifests)} steps.")
    yield at_most("the capitals against 6 GB", report["gigabytes"] / 6, 1, "")
    again = measured("unlearn", "capitals", store=store.url, device="cpu", **CAPITALS)
    detail = f"It took {again['seconds']:.0f} s and computed {sum(not s['cached'] for s in again['steps'])} steps."
    yield at_most("the capitals again against 25 s", again["seconds"] / 25, 1, detail)
    yield against_estimate("SmolLM2-135M", report, report["gigabytes"])
    edit = sum(store.listing(f"steps/{manifests['floor']['key']}").values())
    whole = (OUT / "capitals/model/model.safetensors").stat().st_size
    yield at_most(
        "a stored edit against the model", edit / whole, 0.05, f"{edit / 1e6:.1f} MB of {whole / 1e6:.0f} MB."
    )


def other_models() -> Iterator[Line]:
    """Nothing in the estimate was set from these."""
    with tempfile.TemporaryDirectory() as folder:
        models = {"GPT-2": "openai-community/gpt2", "a random 0.25B Llama": random_llama(Path(folder), LLAMA_SMALL)}
        for name, model in models.items():
            report = cold("other", model=model, **first_rows(Path(folder), 4), **SHORT)
            yield against_estimate(name, report, report["gigabytes"])


def smollm_360m() -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        report = cold("360m", model="HuggingFaceTB/SmolLM2-360M-Instruct", **first_rows(Path(folder), 4), **SHORT)
        yield against_estimate("SmolLM2-360M", report, report["gigabytes"])


def llama_1b() -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        model = random_llama(Path(folder), LLAMA_1B)
        report = cold("1b", model=model, **first_rows(Path(folder), 4), **SHORT, **FRUGAL)
        yield against_estimate("Llama-3.2-1B's shape", report, report["gigabytes"])
    yield at_most(
        "Llama-3.2-1B's shape against 16 GB", report["gigabytes"] / 16, 1, f"It took {report['seconds']:.0f} s."
    )


def candidates() -> Iterator[Line]:
    """A method that trains every layer, whose candidates are each as large as the model's blocks."""
    with tempfile.TemporaryDirectory() as folder:
        settings = SHORT | first_rows(Path(folder), 4) | {"method": "ga", "train.steps": 10, "train.batch_size": 1}
        settings |= {"model": random_llama(Path(folder), LLAMA_WIDE), "relearn.steps": 0}
        one, six = (cold("candidates", **settings | {"train.candidates": count})["gigabytes"] for count in (1, 6))
        each = sum(path.stat().st_size for path in OUT.glob("candidates-store/steps/*/*/10.*safetensors")) / 1e9
    detail = (
        f"A peak of {six:.2f} GB with six and {one:.2f} GB with one, of {each:.2f} GB each, on a sharded random Llama."
    )
    yield at_most("the share of five more candidates that is held in memory", (six - one) / (5 * each), 0.2, detail)


def llama_8b() -> Iterator[Line]:
    if not torch.cuda.is_available():
        print("Skipped: llama_8b needs a GPU.")
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        settings = {"model": random_llama(folder, LLAMA_8B, "cuda"), **first_rows(folder, 12), **SHORT, **FRUGAL}
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        free, total = torch.cuda.mem_get_info()
        # A larger card is held to 40 GB too, or its allocator would never give back what it has cached.
        torch.cuda.set_per_process_memory_fraction(min(1.0, (40e9 - (total - free)) / total))
        start, report = (
            time.perf_counter(),
            mansu.unlearn(out=folder / "out", store=folder / "store", **settings).report,
        )
        peak = (torch.cuda.max_memory_allocated() + total - free) / 1e9
        detail = f"It took {time.perf_counter() - start:.0f} s on {torch.cuda.get_device_name()}."
        yield against_estimate("Llama-3.1-8B's shape", report, peak)
    yield at_most("Llama-3.1-8B's shape against 40 GB", peak / 40, 1, detail)


if __name__ == "__main__":
    silence_libraries()
    OUT.mkdir(parents=True, exist_ok=True)
    run_sections([capitals, smollm_360m, other_models, llama_1b, candidates, llama_8b])
