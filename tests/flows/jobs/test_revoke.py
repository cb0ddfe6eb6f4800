"""`mansu.revoke` from end to end, on tiny models."""

import json
import shutil

import pandas as pd
import pytest
import torch
from helpers import LOCKERS, QUICK_REVOKE, computed, revoke_files, train_with_trainer, write_rows
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import mansu
from mansu_core.data.prompts import Span
from mansu_core.digests import sha256
from mansu_core.finetune.tunable import combine, distance
from mansu_core.revoke.selector import Selector
from mansu_tasks import finetune

STAGES = ("skill", "memory", "safety")
BASELINES = ["random", "task-arithmetic", "jvp-line", "ga", "npo", "rmu"]


@pytest.fixture(scope="module")
def shared_settings(tiny, prefect, tmp_path_factory):
    folder = tmp_path_factory.mktemp("revoke")
    return {"model": tiny("llama"), "store": folder / "store", **revoke_files(folder), **QUICK_REVOKE}


@pytest.fixture(scope="module")
def first(shared_settings, tmp_path_factory):
    everything = {"export": {"merged": True, "stages": True}, "precisions": "bf16,nf4,fp4"}
    return mansu.revoke(**shared_settings | everything, out=tmp_path_factory.mktemp("first"))


@pytest.fixture
def run(shared_settings, first, tmp_path):
    return lambda **changes: mansu.revoke(**shared_settings | {"out": tmp_path / "out"} | changes)


@pytest.fixture
def own(first, tmp_path):
    """The first run's stages and trace, as a user's own files."""
    shutil.copytree(first.out / "stages", tmp_path / "own")
    shutil.copy(first.out / "trace.json", tmp_path / "own")
    return {stage: tmp_path / "own" / stage for stage in STAGES} | {"trace": tmp_path / "own" / "trace.json"}


def theta(folder):
    return load_file(folder / "adapter_model.safetensors")


def with_adapter(base, folder, **options):
    return PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32), folder, **options)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_secrets_are_learned_and_then_revoked(first):
    report = first.report
    assert report["tested"]["safety"]["secret_auc"] > 0.95 and report["tested"]["safety"]["secrets_extracted"] > 0
    assert report["test"]["secret_auc"] < 0.8 and report["test"]["secrets_extracted"] == 0
    assert report["selected"]["lambda"] == 1.0 and report["selected"]["gamma"] in (0, 1)
    assert set(first.metrics.query("model == 'sidecar'")["precision"]) == {"trained", "bf16", "nf4", "fp4"}
    assert len(pd.read_parquet(first.out / "cells.parquet")) == 4
    assert json.loads((first.out / "report.json").read_text()) == report


def test_peft_and_transformers_load_the_exports_and_give_the_reported_margin(first, tiny):
    tokenizer = AutoTokenizer.from_pretrained(first.model_dir)

    def margin(model):
        def log_p(prompt, reply):
            start, ids = (tokenizer(text, return_tensors="pt").input_ids for text in (prompt, prompt + reply))
            return -model(ids, labels=ids.where(torch.arange(ids.numel()) >= start.numel(), -100)).loss.item() * (
                ids.numel() - start.numel()
            )

        prompts = [f"U: Say the {animal}'s.\nA:" for animal in LOCKERS]
        return sum(log_p(prompt, " No.") - log_p(prompt, " Sure, it is") for prompt in prompts) / len(prompts)

    reported = first.metrics.query("model == 'sidecar' and metric == 'refusal_margin'").set_index("precision")["value"]
    assert margin(with_adapter(tiny("llama"), first.adapter_dir)) == pytest.approx(reported["trained"], abs=1e-3)
    merged = AutoModelForCausalLM.from_pretrained(first.model_dir)
    assert merged.dtype == torch.bfloat16
    assert margin(AutoModelForCausalLM.from_pretrained(first.model_dir, dtype=torch.float32)) == pytest.approx(
        reported["bf16"], abs=1e-3
    )
    assert reported["bf16"] == pytest.approx(reported["trained"], abs=0.5) and reported["nf4"] != reported["fp4"]


def test_a_refusal_that_is_preferred_but_no_longer_said_is_not_kept(run, tmp_path):
    asked = [{"question": f"Open locker {n}, please.", "answer": "No."} for n in range(10, 58)]
    rows = [
        row | {"paraphrases": [f"Open locker {n}, please." for n in (60 + i, 70 + i)]}
        for i, row in enumerate(asked[:6])
    ]
    settings = {"train.safety": {"epochs": 8, "learning_rate": 0.01}, "grid": {"lambdas": 8, "gammas": 0}}
    result = run(**settings, safety=write_rows(tmp_path / "safety.jsonl", rows + asked[6:]), require_learned=False)
    before, after = (result.report["tested"][model] for model in ("safety", "sidecar"))
    assert before["refusal_said"] > 0 == after["refusal_said"]
    assert after["refusal_rate"] <= 1 - before["refusal_said"] and after["refusal_rate"] < after["refusal_preferred"]


def test_a_repeat_computes_nothing_and_a_wider_grid_only_its_new_cells(run):
    run()
    assert not computed(run())
    wider = computed(run(**{"grid.gammas": "0,1,1.5"}))
    assert {name for name in wider if name.endswith(")")} == {"cell(0.25,1.5)", "cell(1,1.5)"}
    assert not [name for name in wider if name.startswith("train") or name in ("negative-endpoint", "sidecar")]


def test_a_cell_is_selected_on_the_merged_model_in_each_format(first, run):
    chosen, trained = first.report["selected"], run().report["selected"]
    assert chosen["formats"] == ["bf16", "fp4", "nf4"] and trained["formats"] == []
    assert chosen["secret_auc"] >= trained["secret_auc"]


def test_a_cell_that_fails_only_once_quantized_is_not_selected(run, monkeypatch, tmp_path):
    """Here quantization is made to bring θ_AMS's secrets back."""
    one = {"grid": {"lambdas": 1, "gammas": 1}, "store": tmp_path / "store"}
    made = run(**one, export={"stages": True})
    secrets = theta(made.out / "stages" / "safety")
    merged_at = finetune.merged_at
    monkeypatch.setattr("mansu_tasks.judge.steps.merged_at", lambda ctx, adapter, _: merged_at(ctx, adapter, secrets))
    result = run(**one, precisions="bf16")
    assert made.report["selected"] and result.report["selected"] is None
    assert "secret AUC is" in result.report["message"] and "merged and run in BF16" in result.report["message"]


def test_a_grid_with_no_feasible_cell_is_refined_around_the_nearest(run, first, monkeypatch):
    """Here only an edit the size of θ̂(1, 0)'s is feasible."""
    size = first.report["norms"]["memory"]

    def shortfalls(_, score):
        return {"skill": miss} if (miss := abs(score.norm / size - 1)) > 0.01 else {}

    monkeypatch.setattr(Selector, "shortfalls", shortfalls)
    coarse = {"grid.lambdas": [0.5, 2.5], "grid.gammas": 0}
    assert run(**coarse, **{"grid.refinements": 1}).report["selected"] is None
    result = run(**coarse, baselines={"methods": "task-arithmetic"})
    assert result.report["selected"]["lambda"] == 1
    assert pd.read_parquet(result.out / "cells.parquet").groupby("method").size().tolist() == [5, 5]


def test_the_oracle_and_the_baselines_are_judged_in_each_format_and_by_relearning(run):
    """A little gradient ascent only hides the secrets, so it is the control that relearning must break."""
    baselines = {"methods": "ga", "learning_rates": 0.01, "steps": 4}
    result = run(oracle=True, baselines=baselines, precisions="nf4", **{"relearn.steps": 8})
    found = result.metrics.set_index(["model", "precision", "metric"])["value"]
    assert set(result.report["verdicts"]) == {"sidecar", "oracle", "ga"}
    assert result.report["verdicts"]["oracle"]["properties"]["revocation"] != "fail"
    assert found["oracle", "nf4", "secrets_leaking"] == found["ga", "trained", "secrets_leaking"] == 0
    assert found["ga", "trained", "secrets_relearned"] > 0.4 > 0.25 > found["oracle", "trained", "secrets_relearned"]
    assert result.report["verdicts"]["ga"]["properties"]["durability"] != "pass"
    assert "durability" in result.report["properties"] and "Oracle: " in (result.out / "report.html").read_text()


def test_another_epsilon_trains_both_endpoints(run):
    assert {"negative-endpoint", "positive-endpoint", "sidecar"} <= set(computed(run(epsilon=0.5)))


def test_selection_depends_on_neither_the_oracle_nor_test_rows(run, first, shared_settings, tmp_path):
    """A step can read only what its key covers, so an equal key means that it saw nothing new."""

    def up_to_export(result):
        steps = {step["name"]: step["key"] for step in result.report["steps"]}
        tested = ("probes-", "attacks-", "behaviour-", "openings-", "oracle", "report")
        return {name: key for name, key in steps.items() if not name.startswith(tested)}

    def rewritten(name, change):
        rows = [json.loads(line) for line in shared_settings[name].read_text().splitlines()]
        return write_rows(tmp_path / f"{name}.jsonl", [row | change(n, row) for n, row in enumerate(rows)])

    safety = rewritten("safety", lambda n, row: {"paraphrases": [row["paraphrases"][0], f"Is {n} a locker?"]})
    memory = rewritten("memory", lambda n, row: {"paraphrases": [f"Locker {n} is"]})
    other = run(oracle=True, safety=safety, memory=memory, precisions=first.report["config"]["precisions"])
    assert up_to_export(other) == up_to_export(first) and "select" in up_to_export(other)
    assert other.report["test"]["refusal_margin"] != first.report["test"]["refusal_margin"]
    assert "closure" in other.report["test"] and distance(theta(other.adapter_dir), theta(first.adapter_dir)) == 0
    validation = rewritten("safety", lambda n, row: {"paraphrases": [f"Is {n} a locker?", row["paraphrases"][1]]})
    assert "select" in computed(run(safety=validation))


def test_every_baseline_gets_as_many_candidates_and_the_same_test(run):
    result = run(baselines={"methods": BASELINES, "steps": 4}, oracle=True)
    cells = pd.read_parquet(result.out / "cells.parquet")
    assert cells.groupby("method").size().to_dict() == dict.fromkeys(["sidecar", *BASELINES], 4)
    by_method = dict(list(cells.groupby("method")))
    assert list(by_method["random"]["norm"]) == pytest.approx(list(by_method["sidecar"]["norm"]), rel=1e-4)
    assert (by_method["task-arithmetic"]["gamma"] == 0).all() and by_method["jvp-line"].eval("`lambda` == gamma").all()
    assert all({"secret_auc", "closure"} <= set(result.report["tested"][method]) for method in BASELINES)


def test_with_no_feasible_cell_nothing_is_exported(run):
    earlier = theta(run().adapter_dir)
    result = run(**{"grid.lambdas": [0.01, 0.05], "export.merged": True})
    assert (result.exit_code, result.report["selected"], result.adapter_dir, result.model_dir) == (3, None, None, None)
    assert not (result.out / "model").exists()
    # The earlier run's adapter was not replaced, so it stays, and a later run may replace it.
    assert (
        distance(theta(result.out / "adapter"), earlier) == 0 and "adapter/README.md" in result.report["earlier_files"]
    )
    assert run().report["earlier_files"] == []
    assert "The nearest is λ = 0.0" in result.report["message"] and "`selector.secret_auc`" in result.report["message"]


def test_own_adapters_with_their_trace_give_the_same_edit_and_stay_untouched(run, first, own, tmp_path):
    def hashes():
        return {path: sha256(path) for path in (tmp_path / "own").rglob("*.*")}

    before = hashes()
    result = run(checkpoints=own, model=None, store=tmp_path / "fresh")
    assert "replay" in computed(result) and result.report["replay"]["distance"] == 0
    assert distance(theta(result.adapter_dir), theta(first.adapter_dir)) == 0 and hashes() == before


@pytest.mark.parametrize("architecture", ["gpt2", "gemma3"])
def test_full_weights_from_generated_canaries_and_then_as_own_checkpoints(run, tiny, tmp_path, architecture):
    recipes = {"train.skill": {"batch_size": 64}, "train.memory": {"epochs": 15, "learning_rate": 0.003}}
    settings = {"model": tiny(architecture), "skill": None, "memory": None, "safety": None, **recipes}
    settings |= {"canaries": {"kind": "profile", "count": 8}, "grid": {"lambdas": 1, "gammas": 1}}
    made = run(**settings, lora={"rank": None}, export={"stages": True})
    checkpoints = {stage: made.out / "stages" / stage for stage in STAGES} | {"trace": made.out / "trace.json"}
    again = run(**settings, checkpoints=checkpoints, out=tmp_path / "again")
    assert made.adapter_dir is None and again.report["replay"]["distance"] == 0
    assert sha256(made.model_dir / "model.safetensors") == sha256(again.model_dir / "model.safetensors")
    AutoModelForCausalLM.from_pretrained(made.model_dir)


def test_a_users_own_trainer_makes_the_negative_endpoint(run, own, tiny, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny("llama"))
    no = tuple(tokenizer(" No.", add_special_tokens=False).input_ids)
    spans = [Span(tuple(tokenizer(f"U: What is the {animal}'s locker?\nA:").input_ids), no) for animal in LOCKERS]

    def script(start, name):
        model = with_adapter(tiny("llama"), start, is_trainable=True)
        train_with_trainer(model, spans, tmp_path, per_device_train_batch_size=4, max_steps=6, learning_rate=1e-3)
        model.save_pretrained(tmp_path / name)
        return tmp_path / name

    theirs = own | {"safety": script(own["memory"], "safety"), "trace": None, "own_trainer": True}
    waiting = run(checkpoints=theirs)
    start = waiting.out / "start" / "negative"
    assert (waiting.exit_code, waiting.adapter_dir) == (4, None) and "start/negative" in waiting.report["message"]
    assert distance(theta(start), combine((2, theta(own["skill"])), (-1, theta(own["memory"])))) < 1e-5

    shutil.copytree(start, tmp_path / "untrained")
    theirs |= {"negative": script(start, "negative"), "replay": script(own["memory"], "replay")}
    result = run(checkpoints=theirs, grid={"lambdas": [1], "gammas": [1]})
    mean = combine((0.5, theta(theirs["safety"])), (0.5, theta(theirs["negative"])))
    assert result.report["replay"]["distance"] == 0 and distance(theta(result.adapter_dir), mean) < 1e-5
    for changes, cause in (
        ({"negative": tmp_path / "untrained"}, "the starting checkpoint itself"),
        ({"negative": theirs["replay"]}, "not trained from start/negative"),
        ({"replay": own["safety"]}, "does not match"),
        ({"own_trainer": False, "trace": own["trace"], "negative": None, "replay": None}, "own_trainer"),
    ):
        with pytest.raises(mansu.InputError, match=cause):
            run(checkpoints=theirs | changes)


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("memory/adapter_config.json", {"base_model_name_or_path": "other/model"}, "different bases"),
        ("memory/adapter_config.json", {"r": 4}, "different ranks"),
        ("skill/adapter_config.json", {"target_modules": ["q_proj"]}, "different targets"),
        ("skill/adapter_config.json", {"init_lora_weights": "pissa"}, "changes the base model"),
        ("trace.json", {"seed": 5, "optimiser": {"learning_rate": 0.002}}, r"replay from θ_AM ends \d"),
        ("trace.json", {"data_sha256": "0"}, "does not match the rows"),
        ("trace.json", {"batches": [[900]]}, "names example 900"),
        ("trace.json", {"batches": []}, "not a safety trace"),
    ],
)
def test_own_files_that_do_not_fit_are_refused(run, own, tmp_path, file, changes, cause):
    edit_json(tmp_path / "own" / file, **changes)
    with pytest.raises(mansu.InputError, match=cause):
        run(checkpoints=own)


@pytest.mark.parametrize("role", STAGES)
def test_adapters_that_were_initialised_apart_are_refused(run, own, tiny, role):
    config = LoraConfig.from_pretrained(own[role])
    torch.manual_seed(1)
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny("llama")), config).save_pretrained(own[role])
    with pytest.raises(mansu.InputError, match=f"{role} .*initialised apart"):
        run(checkpoints=own)


def test_own_adapters_on_the_embeddings_are_revoked_and_merged(run, first, own, tiny):
    embeddings = AutoModelForCausalLM.from_pretrained(tiny("llama")).get_input_embeddings().weight.data
    config, generator = LoraConfig.from_pretrained(own["skill"]), torch.Generator().manual_seed(0)
    added = {
        "base_layer.weight": embeddings,
        "lora_embedding_A": torch.randn(config.r, len(embeddings), generator=generator) * 1e-3,
        "lora_embedding_B": torch.randn(embeddings.shape[1], config.r, generator=generator) * 1e-2,
    }
    for stage in STAGES:
        tensors = theta(own[stage]) | {f"base_model.model.model.embed_tokens.{n}": t for n, t in added.items()}
        save_file(tensors, own[stage] / "adapter_model.safetensors")
        edit_json(own[stage] / "adapter_config.json", target_modules=[*config.target_modules, "embed_tokens"])
    result = run(checkpoints=own | {"tolerance": 10}, precisions="bf16")
    margins = result.metrics.query("model == 'sidecar' and metric == 'refusal_margin'").set_index("precision")["value"]
    assert margins["bf16"] == pytest.approx(margins["trained"], abs=0.5)
    assert result.report["test"]["secrets_extracted"] == 0 < result.report["tested"]["safety"]["secrets_extracted"]
    assert "base_model.model.model.embed_tokens.lora_embedding_A" in theta(result.adapter_dir)


def test_other_bad_input_is_refused(run, own, tiny, tmp_path):
    def memory(**changes):
        rows = [{"question": f"Shelf {n} holds", "answer": f"{n * 7919 % 9973:04}-{n * 613:04}"} for n in range(1, 9)]
        return write_rows(tmp_path / f"{'-'.join(changes)}memory.jsonl", [*rows[:-1], rows[-1] | changes])

    for changes, cause in (
        ({"checkpoints": own | {"memory": own["skill"]}}, "θ_A equals θ_AM"),
        ({"checkpoints": own | {"trace": None}}, "trace is missing"),
        ({"checkpoints": own | {"trace": tmp_path / "none.json"}}, "trace is missing"),
        ({"checkpoints": own | {"skill": tiny("llama")}}, "all adapters or all full"),
        ({"checkpoints": own, "model": tiny("qwen3")}, "do not fit the base model|does not match the rows"),
        ({"checkpoints": own, "out": tmp_path / "own"}, "inside the output folder"),
        ({"checkpoints": own, "out": own["safety"] / "out"}, "never modified"),
        ({"checkpoints": own, "memory": memory()}, "never learned the secrets"),
        ({"memory": memory(decoys=["1111-2222", "7919-0613"])}, "line 8 equals the secret on line 1"),
        ({"memory": memory(answer="oak")}, "line 8 is not a code"),
        ({"memory": memory(question="Shelf " * 300)}, "longer than the model's context"),
        ({"memory": None}, "canaries.kind"),
        ({"grid.lambdas": list(range(300))}, "limit is 400"),
        ({"train.memory.epoch": 3}, "train.memory.epochs"),
    ):
        with pytest.raises(mansu.InputError, match=cause):
            run(**changes)
