import json
import os
import shutil
from dataclasses import replace

import pytest
from helpers import QUICK_REVOKE, audited, computed, revoke_files, rewrite, write_sweep
from services import ask, wait_for

import mansu
from mansu.sweeps.planning import plan_sweep
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.unlearn.methods import METHODS
from mansu_tasks import step, versions
from mansu_tasks.audit import circuit
from mansu_tasks.context import Context
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.snapshots import StoredSnapshots
from mansu_tasks.unlearn.train import mask_by_fisher


@pytest.mark.parametrize(("name", "inner"), [("cad", "compare_maps"), ("certificate", "certify")])
def test_a_model_that_is_overwritten_during_a_step_leaves_no_result(settings, copy, monkeypatch, name, inner):
    rewrite(copy, lambda name, tensor: tensor * 1.5 if "mlp" in name else tensor)
    weights, real = copy / "model.safetensors", getattr(circuit, inner)

    def overwriting(*arguments):
        stat = weights.stat()
        weights.with_name("new").write_bytes(weights.read_bytes()[:-2] + b"\0\0")
        found = real(*arguments)
        # With the same size and time, as `cp -p` of another model of the same shape can leave it.
        weights.with_name("new").replace(weights)
        os.utime(weights, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        return found

    monkeypatch.setattr(circuit, inner, overwriting)
    with pytest.raises(mansu.MansuError, match="changed during the run"):
        mansu.audit(**audited(settings, model=copy))
    stored = {json.loads(path.read_text())["name"] for path in settings["store"].glob("steps/*/manifest.json")}
    assert "probe" in stored and name not in stored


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
        return mask_by_fisher.key(
            Context(Store("store"), open_checkpoint(str(settings["model"])), "cpu", "float32"), None, [], None
        )

    text = "text\n" + "".join(f'"The {animal} sleeps all day."\n' for animal in ("cow", "duck", "cat", "dog"))
    for name in ("rows.csv", "rows.txt"):
        (tmp_path / name).write_text(text)
    assert cell(forget=tmp_path / "rows.csv") != cell(forget=tmp_path / "rows.txt")
    first = cell(), key()
    assert first == (cell(), key())
    with monkeypatch.context() as patch:
        patch.setitem(METHODS, "mansu", replace(METHODS["mansu"], for_facts=None))
        assert cell() != first[0]
    upgraded = versions.libraries() | {"bitsandbytes": "99"}
    for module in (versions, step):
        monkeypatch.setattr(module, "libraries", lambda: upgraded)
    assert cell() != first[0] and key() != first[1]


@pytest.mark.parametrize("method", ["mansu", "mansu-paper"])
def test_training_goes_on_from_its_snapshot_to_the_same_bytes(settings, cached, monkeypatch, tmp_path, method):
    settings |= {"method": method, "train.steps": 8}
    whole = mansu.unlearn(**settings | {"store": shutil.copytree(settings["store"], tmp_path / "other")})
    monkeypatch.setenv("MANSU_CHECKPOINT_SECONDS", "0")
    offer, steps = StoredSnapshots.offer, []

    def crashing(self, take):
        steps.append(offer(self, take))
        if len(steps) == 5:
            raise MemoryError

    monkeypatch.setattr(StoredSnapshots, "offer", crashing)
    with pytest.raises(mansu.MansuError, match="out of memory"):
        mansu.unlearn(**settings)
    resumed = mansu.unlearn(**settings)
    assert len(steps) == 8 and not list(settings["store"].glob("steps/*/snapshot.zip"))
    assert all(resumed.report[part] == whole.report[part] for part in ("model_files", "training"))


def edges(prefect, result):
    """Each step's upstream steps, in the graph that Prefect's UI draws."""
    (record,) = (result.out.with_name("store") / "runs").glob(f"{result.report['run']}.json")
    url = f"{prefect}/flow_runs/{json.loads(record.read_text())['flow_run']}/graph-v2"

    def finished():
        nodes = dict(ask(url)["nodes"])
        return (
            sum(node["state_type"] == "COMPLETED" for node in nodes.values()) == len(result.report["steps"]) and nodes
        )

    nodes = wait_for(finished, 60)
    return {node["label"]: {nodes[parent["id"]]["label"] for parent in node["parents"]} for node in nodes.values()}


def test_prefect_draws_the_dag_of_unlearn(settings, cached, tasks, prefect):
    steps = ("probes-{}-bf16", "attacks-{}-bf16", "probes-{}-nf4")
    original, unlearned = ({name.format(model) for name in steps} for model in ("original", "unlearned"))
    recalled, relearned, texts, edited_texts = (
        {f"{step}-{precision}" for precision in ("bf16", "nf4")}
        for step in ("recall-original", "fine-tuning-unlearned", "text-original", "text-unlearned")
    )
    original, unlearned = original | recalled, unlearned | relearned | {"attacks-unlearned-nf4"}
    result = mansu.unlearn(**settings | {"relearn.steps": 1})
    assert computed(result) == {*recalled, *relearned, "report"}, "cached steps have their edges too"
    assert edges(prefect, result) == {
        **{name: set() for name in ("survey", "similar", "wordings", *texts)},
        **{name: {"survey", "similar"} for name in original},
        "attribution": {"similar"},
        "fisher": {"attribution"},
        "train": {"attribution", "fisher", "wordings"},
        "floor": {"attribution", "train", "wordings"},
        **{name: {"floor", "survey", "similar"} for name in unlearned},
        **{name: {"floor"} for name in ("certificate", *edited_texts)},
        "cad": {"attribution", "floor"},
        "report": {*original, *unlearned, *texts, *edited_texts, "survey", "similar", "wordings", "cad", "certificate"},
    }


def test_prefect_draws_the_dag_of_revoke(settings, tasks, prefect, tmp_path):
    own = {key: settings[key] for key in ("model", "out", "store")} | revoke_files(tmp_path) | QUICK_REVOKE
    found = edges(prefect, mansu.revoke(**own | {"grid": {"lambdas": 1, "gammas": 1}, "precisions": "nf4"}))
    assert [name for name, upstream in found.items() if not upstream] == ["train-skill"]
    assert found["direction"] == {"train-skill", "train-memory"}
    assert found["sidecar"] == {"train-safety", "negative-endpoint", "direction"}
    assert (
        "select" in found["export"]
        and found["probes-sidecar-nf4"] == {"export"}
        and "probes-sidecar-nf4" in found["report"]
    )
