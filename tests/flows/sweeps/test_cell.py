import shutil

import pytest
from helpers import FORGET, RETAIN, audited, write_rows, write_sweep

import mansu
from mansu.sweeps import cell as worker
from mansu.sweeps.cell import run_cell
from mansu.sweeps.planning import plan_sweep
from mansu_core.models.checkpoint import open_checkpoint
from mansu_tasks import versions
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.copies import cache_folder
from mansu_tasks.versions import release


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


def test_an_audits_worker_needs_neither_model(settings, cached, tmp_path):
    base, model = (
        shutil.copytree(f, tmp_path / name) for f, name in ((settings["model"], "a"), (cached.model_dir, "b"))
    )
    file = write_sweep(tmp_path / "grid.yaml", audited(settings, base=base, model=model), job="audit")
    planned, store = plan_sweep(file, settings["store"]), Store(str(settings["store"]))
    for upload in planned.uploads.values():
        upload.send(store)
    for folder in (base, model):
        shutil.rmtree(folder)
    (cell,) = planned.cells.values()
    run_cell(store.url, cell.model_dump(), release())
    assert store.read_json(store.find(cell.id), "report.json")["model_files"] == cached.report["model_files"]
