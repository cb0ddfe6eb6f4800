"""Where rows may be, and that a purge finds them there."""

import json
import os
from pathlib import Path

import pytest
from helpers import CODES, FORGET, executions, file_sizes, files_holding, write_rows, write_sweep

import mansu
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.copies import cache_folder
from mansu_tasks.store.runs import recorded_run

pytestmark = pytest.mark.usefixtures("temporary")


def test_a_folder_of_other_things_is_not_made_a_store(settings, command, tmp_path):
    (mine := settings["store"] / "steps" / "first" / "notes.txt").parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(mansu.InputError, match="is not a store, and holds other things, such as steps"):
        mansu.unlearn(**settings)
    for flags in ([], ["--dry-run"]):
        assert command("sweep", write_sweep(tmp_path / "grid.yaml", settings), *flags)[0] == 2
    assert files_holding(settings["store"], "") == [mine]
    # Release 0.1.0 did make a store of it.
    (settings["store"] / "store.json").write_text('{"format": 1}')
    assert "nothing to delete" in command("store", "gc", "--delete")[1] and mine.exists()


def test_every_run_of_a_sweep_is_kept_until_a_purge_takes_them_all(settings, command, tmp_path, temporary):
    store, cells = settings["store"], []
    file = write_sweep(tmp_path / "grid.yaml", settings)
    for night in ("Monday", "Tuesday", "Tuesday " * 200):
        write_rows(settings["forget"], [FORGET[0] | {"question": f"What did the cow say on {night}?"}, *FORGET[1:]])
        cells += mansu.sweep(file, store=store).to_dict("records")
    monday, _, refused = cells
    assert refused["state"] == "failed" and list(mansu.results(store=store)["cell"]) == [refused["cell"]]
    assert "nothing to delete" in command("store", "gc", "--delete")[1]
    printed = command("status", "grid", "--history")[1]
    assert sorted(cells, key=lambda cell: printed.index(cell["cell"][:10])) == cells
    for name in ("cell", "run"):
        assert command("export", monday[name], "--out", tmp_path / name)[0] == CODES[monday["verdict"]]
        assert json.loads((tmp_path / name / "report.json").read_text())["run"] == monday["run"]

    model = next(path.parents[1].name for path in store.glob("steps/*/*/model.safetensors"))
    copies = [cache_folder(Store(str(store))) / model, Path(os.environ["MANSU_CACHE"]) / model]
    for folder in (copies := [*copies, temporary / "mansu-cell-abcd_123"]):
        folder.mkdir(parents=True)
        (folder / "config.json").write_text("{}")
    assert files_holding(store, "on Monday") and files_holding(store, "Tuesday Tuesday")
    assert command("store", "gc", "--purge", "grid")[1].count("Would delete /") == 3 and all(map(Path.exists, copies))
    code, printed = command("store", "gc", "--purge", "grid", "--delete")
    assert code == 0 and files_holding(store, "") == [store / "store.json"] and not any(map(Path.exists, copies))
    assert str(settings["forget"]) in printed and "Other workers" in printed


def test_a_purge_names_the_users_own_downloads_and_leaves_them(settings, command, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("MANSU_CACHE", str(tmp_path))
    (store := Store(str(settings["store"]))).initialise()
    with recorded_run(store, config={"forget": ["acme/PrivateRows::train"], "out": "out/first"}) as record:
        pass
    downloads = [tmp_path / "acme___private_rows", tmp_path / "datasets--acme--PrivateRows"]
    for folder in (own := [*downloads, tmp_path / ("a" * 64)]):
        folder.mkdir()
        (folder / "config.json").write_text("{}")
    printed = command("store", "gc", "--purge", record.id, "--delete")[1]
    assert all(str(place) in printed for place in ("out/first", *downloads))
    assert all((folder / "config.json").is_file() for folder in own) and not list(settings["store"].glob("runs/*"))


def test_damage_is_found_never_exported_and_computed_again(settings, cached, sweep, command, tmp_path):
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
    whole = file_sizes(store)
    for abandoned in (
        store / "steps" / ("a" * 64) / ("b" * 32) / "a.json",
        store / "steps" / kept["cell"] / ("b" * 32) / "a.json",
    ):
        abandoned.parent.mkdir(parents=True)
        abandoned.write_text("1")
    assert "Would delete 2 files" in command("store", "gc")[1] and len(file_sizes(store)) == len(whole) + 2
    assert "Deleted 2 files" in command("store", "gc", "--delete")[1] and file_sizes(store) == whole

    assert "dry run" in command("store", "gc", "--purge", purged["run"])[1] and files_holding(store, "Privately")
    assert "sensitive results stay" in command("store", "gc", "--purge", purged["run"], "--delete")[1]
    assert not files_holding(store, "Privately") and list(mansu.results(store=store)["state"]) == ["done", "waiting"]
    assert command("store", "verify")[0] == 0
    assert command("export", kept["cell"], "--out", tmp_path / "exported")[0] == CODES[kept["verdict"]]
    assert command("store", "gc", "--purge", "grid", "--delete")[0] == 0 and list(file_sizes(store)) == [
        store / "store.json"
    ]
