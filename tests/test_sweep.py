"""Sweeps in this process, on a local store, and the commands around them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import CODES, FORGET, QUICK_REVOKE, files_holding, revoke_files, write_rows, write_sweep

import mansu
from mansu.sweeps import planning, views
from mansu.sweeps.definition import read_definition
from mansu_core.checkpoint import open_checkpoint
from mansu_tasks.snapshots import StoredSnapshots

ROOT = Path(__file__).parent.parent


@pytest.fixture
def sweep(settings, tmp_path):
    return lambda name="grid", **axes: write_sweep(tmp_path / f"{name}.yaml", settings, axes=axes)


def executions(store):
    runs = [
        json.loads(path.read_text()) for path in sorted((store / "runs").iterdir(), key=lambda p: p.stat().st_mtime)
    ]
    return [step for run in runs for step in run["steps"] if not step["cached"]]


def files(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def test_a_sweep_shares_steps_outlives_a_failure_resumes_and_grows(settings, sweep, command, tmp_path):
    store, rates = (
        settings["store"],
        {"rate": {"fine": {}, "wild": {"method": "mansu-paper", "train.learning_rate": 1e30}}},
    )
    code, printed = command("sweep", sweep(**rates, seed=[0]), "--dry-run")
    assert (code, printed.count("no step is cached"), store.exists()) == (0, 2, False)

    table = mansu.sweep(sweep(seed=[0], **rates), store=store)
    assert list(table["state"]) == ["done", "failed"] and "not finite" in table["reason"][1]
    code, printed = command("status")
    assert (
        "1 done, 1 failed" in printed
        and "not finite" in printed
        and f"{table['forget_accuracy_nf4'][0]:.3f}" in printed
    )
    done = len(executions(store))
    assert command("sweep", sweep(seed=[0], **rates))[0] == 1 and len(executions(store)) == done

    before = files(store)
    code, printed = command("sweep", sweep(seed=[0, 1]), "--dry-run")
    assert "1 are done" in printed and "attribution, fisher\n    to run: wordings, train, floor" in printed
    assert files(store) == before and command("sweep", sweep(seed=[0, 1]))[0] == 0
    steps = executions(store)
    assert len({step["key"] for step in steps}) == len(steps)
    assert {"train", "report"} <= {step["name"] for step in steps[done:]} and "fisher" not in str(steps[done:])

    # A cell is the job itself.
    alone = mansu.unlearn(**settings | {"seed": 1})
    assert all(step["cached"] for step in alone.report["steps"])
    table = mansu.results("grid", store=store)
    pd.testing.assert_frame_equal(table, pd.read_parquet(store / "sweeps" / "grid.parquet"))
    assert table["forget_probability_nf4"][1] in list(alone.metrics.query("precision == 'nf4'")["value"])
    assert command("export", table["cell"][1][:8], "--out", tmp_path / "exported")[0] == alone.exit_code
    assert open_checkpoint(str(tmp_path / "exported" / "model")).hashes == alone.report["model_files"]


def test_changed_data_is_a_new_cell_and_a_renamed_file_is_not(settings, sweep, tmp_path):
    def cells(**axes):
        return list(planning.plan_sweep(sweep(**axes), settings["store"]).table["cell"])

    copy, edited = (
        shutil.copy(settings["forget"], tmp_path / "copy.jsonl"),
        write_rows(tmp_path / "less.jsonl", FORGET[1:]),
    )
    first, renamed, changed = cells(forget=[settings["forget"], copy, edited])
    assert first == renamed != changed


def test_a_new_revision_on_the_hub_is_a_new_cell(settings, sweep, monkeypatch):
    def cell(commit):
        monkeypatch.setattr(planning, "hub_commit", lambda model, revision: commit)
        (found,) = planning.plan_sweep(sweep(model=["some/model"]), settings["store"]).cells.values()
        return found

    assert cell("abc").id == cell("abc").id != cell("def").id and cell("def").config["revision"] == "def"


def test_a_revoke_sweep_exports_the_adapter_that_the_job_does(settings, tiny, command, tmp_path):
    base = {"model": tiny("llama"), **revoke_files(tmp_path), **QUICK_REVOKE}
    file = write_sweep(tmp_path / "secrets.yaml", base, job="revoke", axes={"grid.lambdas": [[1], [0.01]]})
    table = mansu.sweep(file, store=settings["store"])
    assert list(table["state"]) == ["done", "done"] and table["secret_auc"][0] < 0.8 < table["secret_auc"][1]
    assert command("export", table["cell"][0], "--out", tmp_path / "exported")[0] == CODES[table["verdict"][0]]
    alone = mansu.revoke(**base | {"grid.lambdas": [1]}, store=settings["store"], out=tmp_path / "alone")
    for path in alone.adapter_dir.glob("adapter_*"):
        assert path.read_bytes() == (tmp_path / "exported" / "adapter" / path.name).read_bytes()
    code, printed = command("export", table["cell"][1], "--out", tmp_path / "exported")
    assert code == 2 and "No cell is feasible" in printed


@pytest.mark.parametrize("method", ["mansu", "mansu-paper"])
def test_training_goes_on_from_its_snapshot_to_the_same_bytes(settings, monkeypatch, tmp_path, method):
    settings |= {"method": method, "train.steps": 8}
    whole = mansu.unlearn(**settings | {"store": tmp_path / "other"})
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


def test_damage_is_found_never_exported_and_computed_again(settings, sweep, command, tmp_path):
    store, file = settings["store"], sweep(seed=[0])
    (cell,) = mansu.sweep(file, store=store)["cell"]
    assert command("store", "verify")[0] == 0
    (edit,) = store.glob("steps/*/*/edit.safetensors")
    edit.write_bytes(edit.read_bytes()[:-1])
    code, printed = command("store", "verify")
    assert code == 3 and "`floor`" in printed
    code, printed = command("export", cell, "--out", tmp_path / "exported")
    assert code == 1 and "damaged" in printed and not (tmp_path / "exported").exists()
    done = len(executions(store))
    assert command("sweep", file, "--verify")[0] == 0 and [step["name"] for step in executions(store)[done:]] == [
        "floor"
    ]

    for damaged in (*store.glob(f"steps/{cell}/*/report.json"), store / "sweeps" / "grid.parquet"):
        damaged.write_bytes(damaged.read_bytes()[:-9])
    assert "damaged" in command("status")[1]
    assert [command(*words)[0] for words in (["sweep", file], ["store", "verify"], ["status", file])] == [0, 0, 0]
    assert command("export", cell, "--out", tmp_path / "exported")[0] in (3, 4)


def test_gc_clears_abandoned_attempts_and_purges_only_what_one_run_used(settings, sweep, command, tmp_path):
    store, private = settings["store"], [row | {"question": f"Privately: {row['question']}"} for row in FORGET]
    file = sweep(forget=[settings["forget"], write_rows(tmp_path / "private.jsonl", private)])
    kept, purged = mansu.sweep(file, store=store).to_dict("records")
    whole = files(store)
    for abandoned in (
        store / "steps" / ("a" * 64) / ("b" * 32) / "a.json",
        store / "steps" / kept["cell"] / ("b" * 32) / "a.json",
    ):
        abandoned.parent.mkdir(parents=True)
        abandoned.write_text("1")
    assert "Would delete 2 files" in command("store", "gc")[1] and len(files(store)) == len(whole) + 2
    assert "Deleted 2 files" in command("store", "gc", "--delete")[1] and files(store) == whole

    assert "dry run" in command("store", "gc", "--purge", purged["run"])[1] and files_holding(store, "Privately")
    assert "sensitive results stay" in command("store", "gc", "--purge", purged["run"], "--delete")[1]
    assert not files_holding(store, "Privately") and list(mansu.results(store=store)["state"]) == ["done", "waiting"]
    assert command("store", "verify")[0] == 0
    assert command("export", kept["cell"], "--out", tmp_path / "exported")[0] == CODES[kept["verdict"]]
    assert command("store", "gc", "--purge", "grid", "--delete")[0] == 0 and list(files(store)) == [
        store / "store.json"
    ]


def test_axes_groups_and_exclusions(tmp_path):
    (tmp_path / "base.yaml").write_text("model: m\nforget: f\nretain: r\nout: ignored\ntrain: {steps: 5}\n")
    (tmp_path / "my grid.yaml").write_text(
        f"base: {tmp_path / 'base.yaml'}\n"
        "axes:\n  size: {small: , big: {train: {batch_size: 9}}}\n  train.learning_rate: [1e-2, 0.5]\n"
        "exclude: [{size: big, train.learning_rate: 0.01}]\n"
    )
    definition = read_definition(tmp_path / "my grid.yaml")
    assert definition.name == "my-grid"
    assert [(*labels.values(), config.train.steps, config.train.batch_size) for labels, config in definition.cells] == [
        ("small", 0.01, 5, None),
        ("small", 0.5, 5, None),
        ("big", 0.5, 5, 9),
    ]


def test_the_nightly_sweep_is_valid():
    assert len(read_definition(ROOT / "deployments" / "nightly.yaml").cells) == 8


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"axes": {"train.steps": [4, 0]}}, "In the cell train.steps=0: Bad value for `train.steps`"),
        ({"axes": {"train.step": [4]}}, "Did you mean `train.steps`"),
        ({"axes": {"related": [None, "absent.jsonl"]}}, "Cannot read absent.jsonl"),
        (
            {"axes": {"seed": list(range(101)), "train.steps": list(range(100))}},
            "10,100 cells, and the limit is 10,000",
        ),
        ({"axes": {"seed": 3}}, "must be a list"),
        ({"axes": {"seed": []}}, "has no values"),
        ({"axes": {"seed": [0], "again": {"a": {"seed": 1}}}}, "Two axes set `seed`"),
        ({"axes": {"store": ["a"]}}, "cannot set `store`"),
        ({"axes": {"state": {"a": {"seed": 1}}}}, "cannot be called `state`"),
        ({"axes": {"seed": [0]}, "exclude": [{"seed": 1}]}, "but the axis has 0"),
        ({"axes": {"seed": [0]}, "exclude": [{"sead": 0}]}, "not an axis"),
        ({"axes": {"seed": [0]}, "exclude": [{"seed": 0}]}, "leave no cell"),
        ({"name": "../up"}, "Bad value for `name`"),
        ({"seed": [0, 1]}, "config keys go under `base` or `axes`"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_runs(settings, command, tmp_path, parts, cause):
    code, printed = command("sweep", write_sweep(tmp_path / "bad.yaml", settings, **parts))
    assert code == 2 and cause in printed and not settings["store"].exists()


def test_a_pool_needs_a_server_and_a_newer_store_is_refused(settings, sweep, command):
    assert "There is no store" in command("status")[1]
    assert "Set PREFECT_API_URL" in command("sweep", sweep(seed=[0]), "--pool", "gpus")[1]
    (settings["store"] / "store.json").write_text('{"format": 2}')
    for words in (["sweep", sweep(seed=[0])], ["status"], ["store", "gc", "--delete"], ["dashboard"]):
        code, printed = command(*words)
        assert code == 2 and "has format 2" in printed


def test_seeds_are_averaged_within_each_setting():
    table = pd.DataFrame(
        {"cell": list("abcde"), "rate": [1, 1, 2, 2, 2], "seed": [0, 1, 0, 1, 2], "x": [1, 3, 5, None, None]}
    )
    first, second = views.over_seeds(table, ["rate", "seed"], "x").to_dict("records")
    assert first == pytest.approx({"rate": 1, "mean": 2, "low": 2 - 3.078, "high": 2 + 3.078, "seeds": 2}, abs=1e-3)
    assert (second["mean"], second["seeds"]) == (5, 1) and pd.isna(second["low"])
