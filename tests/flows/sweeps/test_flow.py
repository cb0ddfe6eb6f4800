"""Sweeps in this process, on a local store, and the commands around them."""

import json
import shutil

import pandas as pd
from helpers import (
    CODES,
    FORGET,
    QUICK_REVOKE,
    audited,
    computed,
    executions,
    file_sizes,
    revoke_files,
    rewrite,
    write_rows,
    write_sweep,
)
from prefect.settings import temporary_settings

import mansu
from mansu.sweeps import planning
from mansu_core.models.checkpoint import open_checkpoint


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

    before = file_sizes(store)
    code, printed = command("sweep", sweep(seed=[0, 1]), "--dry-run")
    assert "1 are done" in printed and "attribution, fisher\n    to run: wordings, train, floor" in printed
    assert file_sizes(store) == before and command("sweep", sweep(seed=[0, 1]))[0] == 0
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


def test_a_pool_needs_a_server_and_a_newer_store_is_refused(settings, sweep, command):
    assert "There is no store" in command("status")[1]
    with temporary_settings({"api.url": None}):
        assert "Set PREFECT_API_URL" in command("sweep", sweep(seed=[0]), "--pool", "gpus")[1]
    (settings["store"] / "store.json").write_text('{"format": 2}')
    for words in (["sweep", sweep(seed=[0])], ["status"], ["store", "gc", "--delete"], ["dashboard"]):
        code, printed = command(*words)
        assert code == 2 and "has format 2" in printed


def test_audits_are_swept_resumed_and_exported_like_any_job(settings, cached, command, tmp_path):
    nightly, wrecked = (shutil.copytree(cached.model_dir, tmp_path / name) for name in ("nightly", "wrecked"))
    rewrite(wrecked, lambda name, tensor: -tensor if "mlp" in name else tensor)
    file = write_sweep(tmp_path / "deployed.yaml", audited(settings), job="audit", axes={"model": [nightly, wrecked]})
    assert command("sweep", file, "--dry-run")[1].count("cached: survey, similar, probes-original-bf16") == 2
    table = mansu.sweep(file, store=settings["store"])
    alone = mansu.audit(**audited(settings, model=nightly))
    assert list(table["state"]) == ["done"] * 2 and table["verdict"][0] == alone.verdict and not computed(alone)
    assert table["cad"][0] == alone.report["structure"]["cad"] != table["cad"][1]
    assert f"{table['forget_accuracy_nf4'][1]:.3f}" in command("status", "deployed")[1]

    assert command("export", table["cell"][0], "--out", tmp_path / "exported")[0] == alone.exit_code
    report = json.loads((tmp_path / "exported" / "report.json").read_text())
    assert report["metrics"] == alone.report["metrics"] and report["config"]["model"] == str(nightly)
    assert report["config"]["base"] == str(settings["model"]) and not (tmp_path / "exported" / "model").exists()

    # A checkpoint that is overwritten at the same path is a new cell, and so is one with another base.
    rewrite(nightly, lambda name, tensor: 2 * tensor if "mlp" in name else tensor)
    assert [cell in set(table["cell"]) for cell in planning.plan_sweep(file, None).cells] == [False, True]
    rebased = write_sweep(file, audited(settings, base=nightly, model=wrecked), job="audit")
    assert not planning.plan_sweep(rebased, None).cells.keys() & set(table["cell"])
