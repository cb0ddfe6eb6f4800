"""A result is about the model, the rows and the software that it was asked for, and no other."""

import json
import os
import shutil

import pytest
import torch
from helpers import FORGET, RETAIN, write_rows, write_sweep
from safetensors.torch import load_file, save_file
from test_audit import audited
from tokenizers import AddedToken
from transformers import AutoModelForCausalLM, AutoTokenizer

import mansu
from mansu.loading import build_config
from mansu.sweeps import cell as worker
from mansu.sweeps.planning import plan_sweep
from mansu_core import methods
from mansu_core.checkpoint import open_checkpoint
from mansu_core.prompts import Codec
from mansu_tasks import compare, step, versions
from mansu_tasks.copies import cache_folder
from mansu_tasks.job import Job
from mansu_tasks.locate import protect
from mansu_tasks.store import Store


@pytest.fixture
def copy(settings, tmp_path):
    settings["precisions"] = "nf4"
    return shutil.copytree(settings["model"], tmp_path / "copy")


def rewrite(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file({name: change(name, tensor) for name, tensor in tensors.items()}, folder / "model.safetensors")


def figures(result, model):
    return result.metrics.query(f"model == '{model}'").set_index(["precision", "set", "metric"])["value"]


def test_the_base_with_its_tokens_renumbered_has_forgotten_nothing(settings, copy):
    tokenizer = json.loads((copy / "tokenizer.json").read_text())
    count = len(tokenizer["model"]["vocab"])
    order = [0, 1, *range(count - 1, 1, -1), *range(count, 400)]
    tokenizer["model"]["vocab"] = {token: order[number] for token, number in tokenizer["model"]["vocab"].items()}
    (copy / "tokenizer.json").write_text(json.dumps(tokenizer))
    rewrite(copy, lambda name, tensor: tensor[order] if len(tensor) == 400 else tensor)
    result = mansu.audit(**audited(settings, model=copy))
    original, edited = (figures(result, model).drop("sampled", level="metric") for model in ("original", "unlearned"))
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
    monkeypatch.setattr("mansu.preparation.check_lengths", lambda *_: None)
    model, base = (copy, other) if has_template == "edited" else (other, copy)
    result = mansu.audit(**audited(settings, model=model, base=base))
    assert {(True, "<s>U: What does the cow say?\nA:"), (True, "Question: What does the cow say?\nAnswer:")} <= asked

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


@pytest.mark.parametrize(("name", "inner"), [("cad", "compare_maps"), ("certificate", "certify")])
def test_a_model_that_is_overwritten_during_a_step_leaves_no_result(settings, copy, monkeypatch, name, inner):
    rewrite(copy, lambda name, tensor: tensor * 1.5 if "mlp" in name else tensor)
    weights, real = copy / "model.safetensors", getattr(compare, inner)

    def overwriting(*arguments):
        stat = weights.stat()
        weights.with_name("new").write_bytes(weights.read_bytes()[:-2] + b"\0\0")
        found = real(*arguments)
        # With the same size and time, as `cp -p` of another model of the same shape can leave it.
        weights.with_name("new").replace(weights)
        os.utime(weights, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        return found

    monkeypatch.setattr(compare, inner, overwriting)
    with pytest.raises(mansu.MansuError, match="changed during the run"):
        mansu.audit(**audited(settings, model=copy))
    stored = {json.loads(path.read_text())["name"] for path in settings["store"].glob("steps/*/manifest.json")}
    assert "evaluate" in stored and name not in stored


def test_nor_does_it_leave_a_snapshot_for_the_next_run_to_go_on_from(settings, copy, monkeypatch):
    def overwrite(step):
        if step["name"] == "wordings":
            rewrite(copy, lambda _, tensor: -tensor)

    monkeypatch.setenv("MANSU_CHECKPOINT_SECONDS", "0")
    with pytest.raises(mansu.MansuError, match="changed during the run"):
        mansu.unlearn(**settings | {"model": copy}, on_step=overwrite)
    assert not list(settings["store"].glob("steps/*/snapshot.zip"))


def test_what_decides_a_result_is_in_its_key(settings, tmp_path, monkeypatch):
    def cell(**changes):
        return next(iter(plan_sweep(write_sweep(tmp_path / "grid.yaml", settings | changes), "store").cells))

    def key():
        return protect.key(Job(None, open_checkpoint(str(settings["model"])), "cpu", "float32"), None, [], None)

    text = "text\n" + "".join(f'"The {animal} sleeps all day."\n' for animal in ("cow", "duck", "cat", "dog"))
    for name in ("rows.csv", "rows.txt"):
        (tmp_path / name).write_text(text)
    assert cell(forget=tmp_path / "rows.csv") != cell(forget=tmp_path / "rows.txt")
    first = cell(), key()
    assert first == (cell(), key())
    with monkeypatch.context() as patch:
        patch.setitem(methods.DEFAULTS, "mansu", methods.DEFAULTS["mansu"]._replace(retain_weight=3.0))
        assert cell() != first[0]
    upgraded = versions.libraries() | {"bitsandbytes": "99"}
    for module in (versions, step):
        monkeypatch.setattr(module, "libraries", lambda: upgraded)
    assert cell() != first[0] and key() != first[1]


def test_a_worker_needs_none_of_the_files_and_uses_no_other(settings, copy, tmp_path):
    (copy / "additional_chat_templates").mkdir()
    (copy / "additional_chat_templates" / "tool_use.jinja").write_text("{{ messages }}")
    (tmp_path / "folder").mkdir()
    sources = [write_rows(tmp_path / "a.jsonl", FORGET[:3]), write_rows(tmp_path / "folder" / "b.jsonl", FORGET[3:])]
    teach = {"epochs": 1, "rows": [write_rows(tmp_path / "taught.jsonl", RETAIN)]}
    settings |= {"model": copy, "forget": [sources[0], sources[1].parent], "teach": teach}
    sweep, store = (
        plan_sweep(write_sweep(tmp_path / "grid.yaml", settings), settings["store"]),
        Store(str(tmp_path / "s")),
    )
    (cell,) = sweep.cells.values()
    store.initialise()
    for upload in sweep.uploads.values():
        upload.send(store)
    hashes = open_checkpoint(str(copy)).hashes
    for path in (*sources, *teach["rows"], settings["retain"], settings["text"]):
        path.unlink()
    # The worker's own folder at that path has every file, and one more.
    (copy / "special_tokens_map.json").write_text("{}")
    (dropped := cache_folder(store) / ("a" * 64)).mkdir(parents=True)

    with pytest.raises(mansu.MansuError, match="another release of torch"):
        worker.run_cell(store.url, cell.model_dump(), versions.release() | {"torch": "1"})
    worker.run_cell(store.url, cell.model_dump(), versions.release())
    report = store.read_json(store.find(cell.id), "report.json")
    assert report["teaching"]["original_files"] == hashes and report["held_out"]["facts"] == 6
    assert [path.name for path in dropped.parent.iterdir()] == [cell.uploads["model"]]
    assert [path for path in dropped.parent.rglob("*") if path.stat().st_mode & 0o077] == []


def test_another_benchmark_replaces_what_the_first_filled_in():
    own = {"model": "m", "out": "o", "related": "mine.csv", "teach": {"learning_rate": 0.1}}
    for first in ("wmdp-bio", "tofu-forget01", "muse-news"):
        config = mansu.UnlearnConfig(**own, benchmark=first)
        assert build_config(mansu.UnlearnConfig, config, {}) == config
        for other in ("wmdp-chem", "tofu-forget05", "muse-books"):
            expected = mansu.UnlearnConfig(**own, benchmark=other)
            assert build_config(mansu.UnlearnConfig, config, {"benchmark": other}) == expected
            assert build_config(mansu.UnlearnConfig, config.model_copy(update={"benchmark": other}), {}) == expected
    plain = mansu.UnlearnConfig(model="m", out="o", forget="f", retain="r")
    assert build_config(mansu.UnlearnConfig, plain, {"benchmark": "wmdp-bio"}).scoring == "letter"
