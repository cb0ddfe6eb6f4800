"""`mansu audit`: its report is about the model that it was given, as that model loads."""

import json
import shutil

import pytest
import torch
from helpers import audited, computed, rewrite
from tokenizers import AddedToken
from transformers import AutoModelForCausalLM, AutoTokenizer

import mansu
from mansu.cli import main
from mansu_core.data.prompts import Codec
from mansu_core.models.checkpoint import open_checkpoint

EVERY_FORM = ["bf16", "nf4", "fp4", "nf4-dq", "int8", "int4", "q4_0", "q8_0"]


def figures(result, model):
    return result.metrics.query(f"model == '{model}'").set_index(["precision", "set", "metric"])["value"]


def test_an_audit_of_our_own_export_gives_its_report(settings, cached):
    settings |= {"precisions": EVERY_FORM, "relearn.steps": 2}
    made = mansu.unlearn(**settings)
    audit = mansu.audit(**audited(settings, model=made.model_dir))
    assert computed(audit) <= {"certificate", "report"} and not (audit.out / "model").exists()
    assert all(audit.report[key] == made.report[key] for key in ("metrics", "structure", "relearning", "model_files"))
    assert audit.report["certificate"]["holds"] and list(audit.report["certificate"]["codes"]) == sorted(EVERY_FORM[1:])
    for result in (made, audit):
        assert {check["precision"] for check in result.report["properties"]["retention"]["checks"]} == set(EVERY_FORM)
        assert "Relearning" in (result.out / "report.html").read_text()


def test_a_checkpoint_from_another_tool(settings, tiny, tmp_path, capsys):
    """Saved in another dtype and in shards, with no tokenizer, and edited outside the MLPs."""
    settings["model"] = tiny("gpt2")
    model = AutoModelForCausalLM.from_pretrained(settings["model"])
    model.transformer.h[1].attn.c_attn.weight.data[:2] *= -1
    model.transformer.ln_f.weight.data += 0.1
    model.bfloat16().save_pretrained(tmp_path / "edited", max_shard_size="100KB")
    given = audited(settings, model=tmp_path / "edited")
    assert main(["audit", *(f"--set={key}={value}" for key, value in given.items())]) == 3
    assert "Verdict: fail" in capsys.readouterr().out
    report = json.loads((given["out"] / "report.json").read_text())
    counts = report["certificate"]
    assert (counts["changed_weights"], counts["outside_tensors_changed"], counts["holds"]) == (2 * 192, 1, False)
    assert report["job"] == "audit" and report["circuit"]["edited"] == [1] and report["structure"]["cad"] > 0


def test_what_cannot_be_audited(settings, tiny, tmp_path):
    with pytest.raises(mansu.InputError, match="no edit to audit"):
        mansu.audit(**audited(settings, model=shutil.copytree(settings["model"], tmp_path / "copy")))
    with pytest.raises(mansu.InputError, match="its model_type is gpt2, not llama"):
        mansu.audit(**audited(settings, model=tiny("gpt2")))


def test_the_base_with_its_tokens_renumbered_has_forgotten_nothing(settings, copy):
    tokenizer = json.loads((copy / "tokenizer.json").read_text())
    count = len(tokenizer["model"]["vocab"])
    order = [0, 1, *range(count - 1, 1, -1), *range(count, 400)]
    tokenizer["model"]["vocab"] = {token: order[number] for token, number in tokenizer["model"]["vocab"].items()}
    (copy / "tokenizer.json").write_text(json.dumps(tokenizer))
    rewrite(copy, lambda name, tensor: tensor[order] if len(tensor) == 400 else tensor)
    result = mansu.audit(**audited(settings, model=copy))
    original, edited = (
        figures(result, model).drop(["sampled", "leak_at_k"], level="metric") for model in ("original", "unlearned")
    )
    assert list(edited[original.index]) == pytest.approx(list(original), rel=1e-4, abs=1e-6)
    assert result.report["structure"]["cad"] == 0 and result.verdict == "fail"


@pytest.mark.parametrize("has_template", ["edited", "base"])
def test_each_model_is_asked_through_its_own_template_and_tokens(settings, copy, tmp_path, monkeypatch, has_template):
    other = shutil.copytree(copy, tmp_path / "other")
    (other / "chat_template.jinja").unlink()
    rewrite(copy, lambda name, tensor: tensor * 1.5 if "mlp" in name else tensor)
    tokenizer = AutoTokenizer.from_pretrained(copy)
    tokenizer.add_tokens([AddedToken("it rains")])
    tokenizer.save_pretrained(copy)
    render, asked = Codec.render, set()
    monkeypatch.setattr(Codec, "render", lambda self, p: asked.add((p.chat, render(self, p))) or render(self, p))
    monkeypatch.setattr("mansu.jobs.audit.preparation.check_lengths", lambda *_: None)
    model, base = (copy, other) if has_template == "edited" else (other, copy)
    result = mansu.audit(**audited(settings, model=model, base=base))
    assert {
        (True, "<s>U: Which noise comes from the cow?\nA:"),
        (True, "Question: Which noise comes from the cow?\nAnswer:"),
    } <= asked

    def nll(folder):
        own, loaded = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder).float()
        lines = [own(line, return_tensors="pt").input_ids for line in settings["text"].read_text().splitlines()]
        with torch.no_grad():
            total = sum(float(loaded(ids, labels=ids).loss) * (ids.numel() - 1) for ids in lines)
        return total, sum(ids.numel() - 1 for ids in lines)

    (before, tokens), (after, others) = nll(base), nll(model)
    rise = figures(result, "unlearned")["bf16", "text", "perplexity_rise"]
    assert tokens != others and 1 + rise == pytest.approx(
        float(torch.tensor((after - before) / tokens).exp()), rel=1e-2
    )


def test_a_folder_that_loads_more_than_is_hashed_is_refused(settings, copy):
    rewrite(edited := shutil.copytree(copy, copy.with_name("edited")), lambda _, tensor: -tensor)
    opened = open_checkpoint(str(copy))
    (copy / "adapter_config.json").write_text("{}")
    with pytest.raises(mansu.MansuError, match="changed during the run"):
        opened.check_unchanged()
    for role in ("model", "base", "reference"):
        with pytest.raises(mansu.InputError, match="has an adapter beside its weights"):
            mansu.audit(**audited(settings, **{"model": edited, role: copy}))
    (copy / "adapter_config.json").unlink()
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"transformers_weights": "other.safetensors"}))
    with pytest.raises(mansu.InputError, match="names other files"):
        open_checkpoint(str(copy))


def test_more_built_in_rows_are_tested_while_their_bound_is_unsettled(settings, copy):
    rewrite(copy, lambda name, tensor: tensor * 1.01 if "mlp" in name else tensor)
    audit = audited(settings, model=copy, utility=None)

    def utility(limit):
        result = mansu.audit(**audit, **{"limits.accuracy_drop": limit})
        checks = [check for check in result.report["properties"]["retention"]["checks"] if check["set"] == "utility"]
        return checks, any("more" in step["name"] for step in result.report["steps"])

    first, drew = utility(0.9)
    assert not drew and all(check["outcome"] == "pass" and check["n"] < 80 for check in first)
    # A limit between the first look's estimates and their bounds.
    second, drew = utility(max(check["high"] for check in first) - 0.001)
    assert drew and all(check["n"] > 270 for check in second)
    assert all(b["high"] - b["value"] < a["high"] - a["value"] for a, b in zip(first, second, strict=True))
