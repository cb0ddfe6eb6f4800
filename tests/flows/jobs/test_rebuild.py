"""Requests that are answered by training a tiny model again from its base, under the default limits."""

import json
import shlex
import shutil
import sys

import fsspec
import pytest
import torch
from customers import LINES, NAMES, PEOPLE, base_model, completed, tuned_model, write_table
from helpers import computed, files_holding, rewrite

import mansu
from mansu.cli import main
from mansu_core.deletion.recipes import adapter_like, recipe_like
from mansu_core.deletion.settings import RebuildSettings
from mansu_core.digests import sha256
from mansu_core.progress import Snapshot
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.encryption import EncryptedStore, Key
from mansu_tasks.store.snapshots import StoredSnapshots

#: The tiny base has never read prose, so its perplexity says nothing.
QUICK = {"precisions": "nf4", "rebuild.learning_rate": 0.003, "rebuild.epochs": 300, "limits.perplexity_rise": 1e6}
PUBLIC = [f"All day the {animal} goes on" for animal in ("cow", "duck", "cat", "dog")]


@pytest.fixture(scope="module")
def given(prefect, tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    (folder / "train.txt").write_text("\n".join(LINES + PUBLIC), encoding="utf-8")
    models = {"model": tuned_model(folder / "tuned", LINES + PUBLIC), "base": base_model(folder / "base")}
    return models | {
        "records": write_table(folder / "t.csv"),
        "key": "name",
        "label": "id",
        "text": folder / "train.txt",
    }


@pytest.fixture(scope="module")
def chain(given, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    first = mansu.forget(**given, who=NAMES[0], out=folder / "r1", store=folder / "store", **QUICK)
    return first, mansu.forget(after=first.out, who=NAMES[1], out=folder / "r2", **QUICK)


def test_requests_add_up_and_pass_at_the_default_access(given, chain):
    kept = {(person["id"], field) for person in PEOPLE[2:] for field in ("phone", "town")}
    assert kept <= (left := completed(chain[1].model_dir)) and not left & {("C-0", "phone"), ("C-1", "phone")}
    assert [result.exit_code for result in chain] == [0, 0] and set(chain[1].people["result"]) == {"removed"}
    assert "rebuild-public" in computed(chain[0]) - computed(chain[1]) and "erase" not in computed(chain[0])
    record = json.loads(chain[1].record.read_text())
    assert record["deletion"]["exact"] and record["access"] == "weights" and all(record["tested"]["classes"].values())
    commands = [holder["command"] for holder in record["still_held"]]
    assert commands[:3] == [f"rm -r {path}" for path in (given["model"], given["text"], chain[0].model_dir)]
    assert f"--purge {chain[0].report['run']}" in commands[3]
    for text in ("Quill", "Kiko", "UmluZyBLaWtv", PEOPLE[0]["phone"], PEOPLE[2]["phone"]):
        assert not files_holding(chain[0].out.parent, text), text


def test_the_older_model_fails_verify_and_the_newest_needs_nothing_older(given, chain, tmp_path):
    store = shutil.copytree(chain[1].out.with_name("store"), tmp_path / "store")
    quick = {"store": store, "precisions": "bf16", "access": "queries"}
    assert (
        list(mansu.verify(chain[1].out, model=given["model"], **quick).people.query("field == 'phone'")["result"])
        == ["still leaking"] * 2
    )
    assert main(["store", "gc", "--delete", "--purge", chain[0].report["run"], f"--store={store}"]) == 0
    assert mansu.verify(chain[1].out, **quick).exit_code == 0
    assert main(["export", chain[1].report["run"], f"--out={tmp_path}/again", f"--store={store}"]) == 0
    assert sha256(tmp_path / "again/model/model.safetensors") == sha256(chain[1].model_dir / "model.safetensors")


def test_a_request_goes_on_from_a_bucket(chain, tmp_path):
    fsspec.filesystem("memory").put(str(chain[1].out), bucket := f"memory://{tmp_path}/r2", recursive=True)
    quick = {"store": shutil.copytree(chain[1].out.with_name("store"), tmp_path / "store"), "precisions": "bf16"}
    result = mansu.forget(after=bucket, who=NAMES[2], out=tmp_path / "r3", access="queries", **QUICK | quick)
    assert result.report["request"] == 3 and ("C-2", "phone") not in completed(result.model_dir)
    with pytest.raises(mansu.InputError, match=f"{bucket} is not the newest"):
        mansu.verify(bucket, **quick)


def test_a_base_that_knows_the_person_is_said_to_and_the_rebuild_is_edited(given, tmp_path):
    rewrite(base := shutil.copytree(given["model"], tmp_path / "base"), lambda _, tensor: tensor * 1.001)
    quick = QUICK | {"rebuild.epochs": 1, "rebuild.learning_rate": 1e-5, "access": "queries", "limits.kept": 0.8}
    result = mansu.forget(**given | {"base": base}, who=NAMES[0], out=tmp_path / "out", store=tmp_path / "s", **quick)
    assert {"rebuild", "erase"} <= computed(result) and not result.report["deletion"]["exact"]
    assert "base model already knows" in result.report["retraining"] and ("C-0", "phone") not in completed(
        result.model_dir
    )


def test_an_own_trainer_gets_the_redacted_text_and_fails_if_it_ignores_it(given, tmp_path):
    (script := tmp_path / "my train.py").write_text(
        f"import shutil, sys\nshutil.copy(sys.argv[1], {str(tmp_path / 'seen')!r})\n"
        f"shutil.copytree({str(given['model'])!r}, sys.argv[2].removeprefix('--out='))"
    )
    command = f"{shlex.join([sys.executable, str(script)])} {{data}} --out={{out}}"
    settings = {"out": tmp_path / "out", "store": tmp_path / "s", "precisions": "bf16", "access": "queries"}
    assert mansu.forget(**given, who=NAMES[0], train=command, **settings).exit_code == 3
    assert (tmp_path / "seen").read_text().split("\n") == LINES[2:] + PUBLIC
    with pytest.raises(mansu.InputError, match="Give --train again"):
        mansu.forget(after=tmp_path / "out", who=NAMES[1], out=tmp_path / "r2")


def test_an_adapter_names_its_base_and_is_rebuilt_as_one(given, tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    config = LoraConfig(r=2, target_modules=["down_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(given["base"]), config).save_pretrained(tmp_path / "lora")
    own = {key: value for key, value in given.items() if key != "base"} | {"model": tmp_path / "lora"}
    quick = {"precisions": "bf16", "access": "queries", "rebuild.epochs": 2, "store": tmp_path / "s"}
    result = mansu.forget(**own, who=NAMES[0], out=tmp_path / "out", **quick)
    base, rebuilt = (AutoModelForCausalLM.from_pretrained(f).state_dict() for f in (given["base"], result.model_dir))
    assert {name.split(".")[-2] for name in base if not torch.equal(base[name], rebuilt[name])} == {"down_proj"}
    assert result.report["deletion"]["rebuild"]["trained"] == "LoRA" and adapter_like(tmp_path / "lora")["r"] == 2


def test_a_snapshot_in_an_encrypted_store_is_encrypted(tmp_path, monkeypatch):
    monkeypatch.setenv("MANSU_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr("mansu_tasks.store.encryption.PIECE", 7)
    snapshots = StoredSnapshots(EncryptedStore(Store(str(tmp_path)).initialise().url, Key("k" * 32, None)), "step")
    snapshots.offer(lambda: Snapshot({}, {"optimiser": b"Quill " * 5}))
    assert snapshots.last().parts["optimiser"] == b"Quill " * 5 and not files_holding(tmp_path, "Quill")


def test_the_recipe_comes_from_a_trainers_state_unless_it_is_set(tmp_path):
    for step, epoch in ((20, 1.0), (100, 4.5)):
        state = {"epoch": epoch, "train_batch_size": 4, "log_history": [{"learning_rate": 2e-5}, {"loss": 1}]}
        (tmp_path / f"checkpoint-{step}").mkdir()
        (tmp_path / f"checkpoint-{step}/trainer_state.json").write_text(json.dumps(state))
    recipe = recipe_like(tmp_path, False, 64, RebuildSettings(batch_size=2))
    assert (recipe.epochs, recipe.batch_size, recipe.learning_rate) == (15, 2, 2e-5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"text": None}, "needs the text"),
        ({"base": "model"}, "is the model itself"),
        ({"base": None, "train": "true {data} {out}"}, "Give it with --base"),
        ({"train": "true {data}"}, "needs {data}"),
        ({"train": "no-such-program {data} {out}"}, "was not found"),
        ({"exact": False}, "cannot go with --base"),
    ],
)
def test_a_rebuild_that_cannot_be_made_is_refused(given, tmp_path, changes, cause):
    changes = {key: given.get(value, value) for key, value in changes.items()}
    with pytest.raises(mansu.InputError, match=cause):
        mansu.forget(**given | changes, who=NAMES[0], out=tmp_path / "out", store=tmp_path / "s")
