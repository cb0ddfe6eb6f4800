import json
import shlex
import weakref

import pytest
import torch
from bitsandbytes.nn import Linear4bit

import mansu
from mansu.cli import main
from mansu_core.models.model import load_model
from mansu_core.models.quantized import apply_format
from mansu_core.unlearn.methods import METHODS
from mansu_tasks import context as job

LLAMA_8B = {
    "model_type": "llama", "dtype": "bfloat16", "hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256,
    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": False,
}  # fmt: skip


def test_a_run_holds_one_model_at_a_time_and_only_eight_bits_change_a_key(settings, monkeypatch):
    models = []

    def load_one(*arguments):
        assert all(earlier() is None for earlier in models), "an earlier model is still in memory"
        model = load_model(*arguments)
        models.append(weakref.ref(model.head))
        return model

    monkeypatch.setattr(job, "load_model", load_one)
    resources = {"micro_batch": 40, "checkpointing": True, "eight_bit_state": True}
    report = mansu.unlearn(**settings | {"relearn.steps": 2}, resources=resources).report
    assert report["certificate"]["holds"] and len(models) > 6
    steps = mansu.unlearn(**settings | {"relearn.steps": 2}).report["steps"]
    assert next(step["name"] for step in steps if not step["cached"]) == "train"


def test_a_run_that_cannot_fit_is_refused_before_any_step(settings):
    with pytest.raises(mansu.InputError, match=r"would need about .* has 0\.5 GB\. No setting"):
        mansu.unlearn(**settings, resources={"memory_gb": 0.5}, on_step=pytest.fail)
    assert not settings["out"].exists()


@pytest.mark.parametrize(
    "more", [["--tokens", "200"], ["--set", "method=npo"], ["--tokens", "512", "--answer-tokens", "511"]]
)
def test_the_settings_named_for_8b_on_40_gb_fit_by_the_estimate(tmp_path, capsys, more):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B))
    command = ["estimate", "--model", str(tmp_path), "--set", "device=cuda", "--set", "resources.memory_gb=40", *more]
    assert main(command) == 2
    assert main(command + shlex.split(capsys.readouterr().err.split("`")[1])) == 0
    assert 16.06 < float(capsys.readouterr().out.split()[1]) < 17, "8.03 billion weights of two bytes"
    assert main(command[:7]) == 0, "short facts fit with the defaults"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_computes_in_bf16_with_sdpa_and_real_4_bit_layers(settings):
    report = mansu.unlearn(**settings).report
    assert (report["device"], report["compute_dtype"], report["certificate"]["holds"]) == ("cuda", "bfloat16", True)
    model = load_model(settings["model"], "cuda", "bfloat16")
    apply_format(model, "nf4")
    assert model.config._attn_implementation == "sdpa"
    assert all(isinstance(model.module(name), Linear4bit) for name in model.quantizable())


@pytest.mark.parametrize("method", METHODS)
def test_every_method_needs_under_32_gb_of_the_hosts_memory_at_8b(method, tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B))
    sets = ["device=cuda", "resources.memory_gb=400", f"method={method}"]
    assert main(["estimate", "--model", str(tmp_path), *(f"--set={each}" for each in sets)]) == 0
    assert 16 < float(capsys.readouterr().out.split("The host needs about ")[1].split()[0]) < 32


def test_an_edit_in_many_shards_gives_the_same_model(settings, first_run, monkeypatch):
    monkeypatch.setattr("mansu_core.quantization.shards.SHARD_BYTES", 1)
    monkeypatch.setenv("MANSU_CHECKPOINT_SECONDS", "0")
    assert mansu.unlearn(**settings).report["model_files"] == first_run.report["model_files"]
    assert {"edit.1.safetensors", "4.index.json"} <= {path.name for path in settings["store"].glob("steps/*/*/*")}


def test_a_rebuild_of_full_weights_needs_more_than_an_edit(tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B))
    command = ["estimate", "--job=forget", f"--model={tmp_path}", "--set=device=cuda", "--set=resources.memory_gb=80"]
    assert main(command) == 0
    assert main([*command, "--set=base=other"]) == 2
    needed = float(capsys.readouterr().out.partition("fine-tuning")[2].split()[0])
    assert 8.03 * 16 < needed < 8.03 * 16 + 8, "a weight, its gradient and two moments, of four bytes each"
