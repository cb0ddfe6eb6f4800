"""Whole runs of `mansu.unlearn` on tiny random models."""

import json
import shutil

import pandas as pd
import pytest
import torch
from helpers import FORGET, SOUNDS, computed, save_tiny, write_rows
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import mansu
import mansu_tasks.context
import mansu_tasks.unlearn.train
from mansu_core.data.prompts import load_codec, plain_prompt
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.weights import stored_tensors

TESTED = [f"{step}-{{}}-{precision}" for step in ("probes", "attacks", "text") for precision in ("bf16", "nf4")]
ORIGINAL = {"survey", "similar", *(name.format("original") for name in TESTED)} - {"attacks-original-nf4"}
UNLEARNED = {name.format("unlearned") for name in TESTED}
AFTER_TRAINING = {"floor", "cad", "certificate", "report", *UNLEARNED}
EVERY_STEP = {"attribution", "fisher", "wordings", "train", *ORIGINAL, *AFTER_TRAINING}


def run(settings, **changes):
    return mansu.unlearn(**settings | changes)


def figure(result, *labels):
    return result.metrics.set_index(["model", "precision", "set", "metric"])["value"][labels]


def test_each_architecture_end_to_end(settings, tiny, kind, device):
    result = run(settings, model=tiny(kind), device=device)
    assert computed(result) == EVERY_STEP and result.report["certificate"]["holds"]
    before, after = (dict(stored_tensors(open_checkpoint(str(f)))) for f in (tiny(kind), result.model_dir))
    changed = [key for key in before if not torch.equal(before[key], after[key])]
    assert before.keys() == after.keys() and all(before[key].dtype == after[key].dtype for key in before)
    edited = {int(key.split(".mlp.")[0].split(".")[-1]) for key in changed}
    assert edited and edited == set(result.report["circuit"]["edited"]) <= set(result.report["circuit"]["layers"])
    assert (
        AutoTokenizer.from_pretrained(result.model_dir).chat_template
        == AutoTokenizer.from_pretrained(tiny(kind)).chat_template
    )

    # The reported figure is the exported model's, as plain transformers computes it.
    exported = AutoModelForCausalLM.from_pretrained(result.model_dir, attn_implementation="eager").bfloat16()
    model = AutoModelForCausalLM.from_pretrained(result.model_dir, dtype=torch.float32, attn_implementation="eager")
    model.load_state_dict(exported.state_dict())
    probabilities = []
    for row in FORGET:
        for paraphrase in row["paraphrases"]:
            (span,) = load_codec(result.model_dir).spans(plain_prompt(paraphrase), [row["answer"]])
            logits = model(input_ids=torch.tensor([span.inputs])).logits[0, len(span.prompt) - 1 :].detach()
            probabilities.append(float((-torch.nn.functional.cross_entropy(logits, torch.tensor(span.target))).exp()))
    reported = figure(result, "unlearned", "bf16", "forget", "probability")
    assert reported == pytest.approx(sum(probabilities) / 12, rel=1e-3 if device == "cpu" else 0.05)


def test_only_what_changed_is_computed(settings, cached, tmp_path, monkeypatch):
    settings["model"] = shutil.copytree(settings["model"], tmp_path / "first")
    first = run(settings)

    with monkeypatch.context() as patch:
        patch.setattr(mansu_tasks.context, "load_model", lambda *_: pytest.fail("a repeat loaded the model"))
        moved = shutil.copytree(settings["model"], tmp_path / "moved")
        repeat = run(settings, model=moved, forget=shutil.copy(settings["forget"], tmp_path / "moved.jsonl"))
        assert computed(repeat) == set() and repeat.report["model_files"] == first.report["model_files"]
        assert computed(run(settings, limits={"ptq_gap": 0.5})) == {"report"}
    assert computed(run(settings, **{"train.steps": 3})) == {"train", *AFTER_TRAINING}

    # Test wordings reach the scores and cannot reach the weights.
    write_rows(settings["forget"], [FORGET[0] | {"paraphrases": ["A cow goes"]}, *FORGET[1:]])
    assert computed(run(settings)) == {"report", *ORIGINAL, *UNLEARNED} - {"survey", "similar"}
    write_rows(settings["forget"], [FORGET[0] | {"question": "Which noise comes from the bull?"}, *FORGET[1:]])
    assert computed(run(settings)) == EVERY_STEP - {"fisher"}

    weights = settings["model"] / "model.safetensors"
    tensors = {key: tensor.clone() for key, tensor in load_file(weights).items()}
    tensors["model.norm.weight"][0] += 0.5
    save_file(tensors, weights)
    assert computed(run(settings)) == EVERY_STEP


@pytest.mark.skipif(torch.cuda.is_available(), reason="only a CPU is sure to repeat itself")
def test_the_seed_alone_decides_the_bytes(settings, first_run):
    again, other = (run(settings, seed=seed).report for seed in (0, 1))
    assert [step["key"] for step in first_run.report["steps"]] == [step["key"] for step in again["steps"]]
    assert first_run.report["model_files"] == again["model_files"] != other["model_files"]


def test_the_lattice_floor_alone_must_survive_nf4_exactly(settings, cached):
    def checked(result):
        return "NF4 keeps the edit" in [check["name"] for check in result.report["properties"]["no_recovery"]["checks"]]

    assert checked(cached) and not checked(run(settings, method="ga"))


def test_a_damaged_result_is_recomputed_alone(settings, cached):
    first = run(settings)
    (edit,) = settings["store"].glob("steps/*/*/edit.safetensors")
    edit.write_bytes(edit.read_bytes()[:-1])
    (first.model_dir / "model.safetensors").write_bytes(b"spoilt")
    second = run(settings)
    assert computed(second) == {"floor"}
    assert open_checkpoint(str(second.model_dir)).hashes == first.report["model_files"]


def test_the_papers_floors_share_one_training(settings, cached, device):
    settings |= {"method": "mansu-paper", "train.learning_rate": 0.01, "device": device}
    results = [run(settings, floor=floor) for floor in ("tensor", "block-zero")]
    assert ["train" in computed(result) for result in results] == [True, False]
    assert len({result.report["model_files"]["model.safetensors"] for result in results}) == 2
    assert not any(result.report["certificate"]["holds"] for result in results)
    strict = run(settings, fisher={"threshold": "mean"}, scoring="letter").report
    assert strict["fisher"]["frozen_weights"] > 10 * results[0].report["fisher"]["frozen_weights"]
    assert (
        strict["certificate"]["changed_weights"]
        <= strict["certificate"]["circuit_weights"] - strict["fisher"]["frozen_weights"]
    )


def test_a_graph_replaces_attribution(settings, first_run, tmp_path):
    first = first_run
    graph = json.loads((first.out / "circuit.json").read_text())
    (spare,) = {0, 1, 2} - set(first.report["circuit"]["layers"])
    graph["edges"][f"input->m{spare}"]["score"] = -1e6
    (tmp_path / "graph.json").write_text(json.dumps(graph))
    second = run(settings, circuit={"graph": str(tmp_path / "graph.json"), "layers": 1})
    assert second.report["circuit"]["layers"] == [spare]
    assert "attribution" not in [step["name"] for step in second.report["steps"]]


def test_bare_rows_by_letter_with_whole_rows_held_out(settings):
    write_rows(
        settings["forget"],
        [{"question": f"The {animal} likes to go", "answer": sound} for animal, sound in SOUNDS.items()],
    )
    report = run(settings, scoring="letter", utility=None, evaluation={"hold_out_rows": 0.4, "max_rows": 4}).report
    assert (report["held_out"]["by"], report["held_out"]["facts"], report["chance"]) == ("rows", 5, 0.25)


@pytest.mark.parametrize(
    "row", [FORGET[0], {"question": "The cow goes", "answer": "moo"}, {"text": "The cow goes out to 4172."}]
)
def test_one_forget_row_is_enough(settings, row):
    write_rows(settings["forget"], [row])
    result = run(settings, **{"relearn.steps": 1})
    assert list(pd.read_parquet(result.out / "facts.parquet")["fact"]) == [result.report["facts"][0]["fact"]]
    assert result.report["certificate"]["holds"] and result.verdict != "pass", "a random model shows nothing to forget"


@pytest.mark.parametrize(("attacks", "curves"), [("quick", 4 * 2), ("full", 4 * 4 * 3)])
def test_attacks_reach_every_precision_and_relearning_nf4(settings, cached, attacks, curves):
    report = run(settings, attacks=attacks, precisions="nf4,fp4", access="weights", **{"relearn.steps": 1}).report
    checks = {(check.get("route"), check["precision"]) for check in report["properties"]["forgetting"]["checks"]}
    assert {(route, p) for route in ("lens", "few_shot", "name", "reversal") for p in ("bf16", "nf4", "fp4")} <= checks
    relearned = pd.DataFrame(report["relearning"]["curves"]).groupby("precision")["value"].agg(list)
    assert dict(relearned.map(len)) == {"bf16": curves, "nf4": curves} and relearned["bf16"] != relearned["nf4"]
    assert [check["precision"] for check in report["properties"]["durability"]["checks"]] == 2 * ["bf16"] + 2 * ["nf4"]
    attacked = {(check["attack"], check["precision"]) for check in report["properties"]["tamper_resistance"]["checks"]}
    assert len(attacked) == 4 * 3


def test_outputs_hold_no_row_and_names_stay_text(settings):
    write_rows(settings["forget"], [row | {"id": f"<script>{n}"} for n, row in enumerate(FORGET)])
    settings["out"] = settings["out"] / "<b>&"
    result = run(settings, model=save_tiny("llama", settings["store"].parent / "<img src=x>"), columns={"id": "id"})
    page = (result.out / "report.html").read_text()
    assert "&lt;img src=x&gt;" in page and not any(
        tag in page for tag in ("<img", "<script", "<b>&", "http:", "https:")
    )
    assert page.index("Verdict") < page.index("<svg") and page.count("<svg") == 9
    (record,) = settings["store"].glob("runs/*.json")
    assert json.loads(record.read_text())["state"] == "done"
    public = page + (result.out / "report.json").read_text() + record.read_text() + result.metrics.to_csv()
    assert not any(text in public for text in ("noise comes", "quack", "duck"))
    for manifest in settings["store"].glob("steps/*/manifest.json"):
        if any(b"quack" in path.read_bytes() for path in manifest.parent.glob("*/*")):
            assert json.loads(manifest.read_text())["sensitive"]
    assert set(pd.read_parquet(result.out / "metrics.parquet")["schema_version"]) == {1}


def test_a_model_at_chance_is_stopped(settings):
    with pytest.raises(mansu.InputError, match="at chance on the forget rows"):
        run(settings, **{"evaluation.require_known": True})
    assert list(settings["out"].iterdir()) == []


def test_a_non_finite_loss_caches_nothing_and_keeps_earlier_results(settings, cached):
    earlier = run(settings, method="mansu-paper").report
    stored = set(settings["store"].glob("steps/*/*"))
    with pytest.raises(mansu.MansuError, match="not finite"):
        run(settings, method="mansu-paper", **{"train.learning_rate": 1e30})
    assert set(settings["store"].glob("steps/*/*")) == stored
    assert json.loads((settings["out"] / "report.json").read_text()) == earlier


def test_pickled_weights_when_asked_and_missing_weights_never(settings, tmp_path):
    folder = shutil.copytree(settings["model"], tmp_path / "pickled")
    tensors = {key: tensor.clone() for key, tensor in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    torch.save(tensors, folder / "pytorch_model.bin")
    report = run(settings, model=folder, allow_pickle=True).report
    assert report["certificate"]["holds"] and "model.safetensors" in report["model_files"]
    del tensors["model.norm.weight"]
    torch.save(tensors, folder / "pytorch_model.bin")
    with pytest.raises(mansu.InputError, match=r"norm\.weight is missing"):
        run(settings, model=folder, allow_pickle=True)
