"""Whole jobs on adapters, shipped files, and models that are not dense transformers."""

import json
import shutil

import pytest
from helpers import audited, save_tiny, write_sweep
from shipping import save_adapter, save_bitsandbytes, write_gguf

import mansu
from mansu_core.digests import sha256


def test_an_adapter_is_unlearned_and_exported_again(settings, command, tmp_path):
    save_adapter(settings["model"], tmp_path / "adapter")
    result = mansu.unlearn(**settings | {"model": tmp_path / "adapter", "method": "npo", "train.learning_rate": 0.01})
    assert not list(result.model_dir.glob("adapter*"))
    assert command("export", result.report["run"], "--out", tmp_path / "again")[0] == result.exit_code
    assert sha256(tmp_path / "again/model/model.safetensors") == result.report["model_files"]["model.safetensors"]


def test_shipped_files_and_adapters_are_audited_in_a_sweep(settings, cached, command, tmp_path):
    file = write_gguf(cached.model_dir, tmp_path / "edited.gguf", "Q4_0")
    save_bitsandbytes(cached.model_dir, tmp_path / "packed", load_in_4bit=True)
    save_adapter(settings["model"], tmp_path / "adapter")
    bare = shutil.copytree(settings["model"], tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*", "chat*"))
    base = audited(settings, base=bare, tokenizer=settings["model"])
    del base["model"]
    models = {"model": [file, tmp_path / "packed", tmp_path / "adapter"]}
    table = mansu.sweep(write_sweep(tmp_path / "s.yaml", base, job="audit", axes=models), store=settings["store"])
    assert list(table["state"]) == ["done"] * 3, list(table["reason"])
    assert list(table["forget_accuracy_shipped"].notna()) == list(table["cad"].isna()) == [True, True, False]

    command("export", table["cell"][0], "--out", tmp_path / "report")
    report = json.loads((tmp_path / "report/report.json").read_text())
    assert (report["shipped"], report["model_files"]) == ("gguf", {"model.gguf": sha256(file)})
    assert {check["precision"] for each in report["properties"].values() for check in each["checks"]} == {"shipped"}
    assert "CAD and the NF4 certificate are not available" in (tmp_path / "report/report.html").read_text()


@pytest.mark.parametrize("kind", ["mixtral", "mamba"])
def test_any_causal_model_is_audited_and_none_but_a_dense_one_is_edited(settings, command, tmp_path, kind):
    base, edited = (save_tiny(kind, tmp_path / str(seed), seed=seed) for seed in (0, 1))
    report = mansu.audit(
        **audited(settings, model=edited, base=base) | {"relearn.steps": 2, "access": "weights"}
    ).report
    assert report["structure"] is None and "structural_change" not in report["properties"] and report["relearning"]
    routes = {check.get("route") for check in report["properties"]["forgetting"]["checks"]}
    assert ("lens" in routes) == (kind == "mixtral") != any("logit lens" in each for each in report["warnings"])
    assert {curve["attack"] for curve in report["weight_attacks"]["curves"]} == {
        "outlying_weights",
        "singular_directions",
    }
    assert any("MLPs cannot be found" in warning for warning in report["warnings"])
    with pytest.raises(mansu.InputError, match=f"`{kind}` is not supported"):
        mansu.unlearn(**settings | {"model": base}, on_step=pytest.fail)


def test_k_quants_without_llama_cpp_are_refused_before_any_step(settings, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda _: None)
    with pytest.raises(mansu.InputError, match="llama-quantize"):
        mansu.unlearn(**settings | {"precisions": "q4_k_m"}, on_step=pytest.fail)
