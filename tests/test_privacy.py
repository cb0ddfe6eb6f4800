"""Where rows may be, and that a purge finds them there."""

import base64
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest
from helpers import CODES, FORGET, files_holding, write_rows, write_sweep

import mansu
from mansu_core.scratch import abandoned_folders, scratch_folder
from mansu_tasks.copies import cache_folder
from mansu_tasks.runs import recorded_run
from mansu_tasks.store import Store

SECRET = "the heron's locker"


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """What other processes left in the machine's own would show up in `gc`."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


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


def test_ids_are_line_numbers_unless_they_are_mapped_and_a_run_stores_no_row(settings, monkeypatch):
    rows = [row | {"id": f"person{n}@example.org"} for n, row in enumerate(FORGET)]
    write_rows(settings["forget"], rows)
    monkeypatch.setattr("mansu_core.evaluation.says", lambda *_: True)
    result = mansu.unlearn(**settings | {"precisions": "nf4"})
    assert result.report["still_remembered"]["nf4"]["generated"] == [f"line-{n}" for n in range(1, 7)]
    for text in ("@example.org", FORGET[0]["paraphrases"][0]):
        assert not files_holding(result.out, text) + files_holding(settings["store"], text)


def test_a_refused_run_leaves_no_row(settings, tiny):
    write_rows(settings["forget"], [FORGET[0] | {"question": f"What is in {SECRET}?"}, *FORGET[1:]])
    for changes in ({"reference": tiny("gpt2")}, {"evaluation.require_known": True}):
        with pytest.raises(mansu.InputError):
            mansu.unlearn(**settings | changes)
    assert not files_holding(settings["store"], SECRET)


def test_every_run_of_a_sweep_is_kept_until_a_purge_takes_them_all(settings, command, tmp_path, temporary):
    store, cells = settings["store"], []
    file = write_sweep(tmp_path / "grid.yaml", settings | {"precisions": "nf4"})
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


def test_a_purge_clears_a_private_data_set_from_the_caches(settings, command, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    (store := Store(str(settings["store"]))).initialise()
    ours = {"forget": ["acme/PrivateRows::train"], "retain": "acme/shared", "utility": "mmlu", "out": "out/first"}
    with recorded_run(store, config=ours) as record, recorded_run(store, config={"retain": "acme/shared"}):
        pass
    kept = [tmp_path / name for name in ("acme___shared", "cais___mmlu")]
    for folder in (*kept, tmp_path / "acme___private_rows", tmp_path / "datasets--acme--PrivateRows"):
        folder.mkdir()
    assert "out/first" in command("store", "gc", "--purge", record.id, "--delete")[1]
    assert sorted({*tmp_path.glob("*___*"), *tmp_path.glob("datasets--*")}) == kept


def test_only_a_killed_process_loses_its_temporary_folder(temporary):
    script = "from mansu_core.scratch import *\nwith scratch_folder() as f: (f / 'rows').touch(); print(f); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(temporary)}}
    (mine := temporary / "mansu-notes" / "a.txt").parent.mkdir()
    mine.touch()
    with subprocess.Popen([sys.executable, "-uc", script], **pipes, text=True) as process:
        rows = Path(process.stdout.readline().strip()) / "rows"
        assert abandoned_folders() == [] and not rows.parents[1].stat().st_mode & 0o077
        process.send_signal(signal.SIGKILL)
    assert rows.exists()
    with scratch_folder():
        assert not rows.exists() and mine.exists()


@pytest.mark.parametrize("place", ["mansu_tasks.measure.evaluate", "mansu.assessment.top_layers"])
def test_an_error_that_quotes_a_row_reaches_neither_prefect_nor_the_caller(settings, monkeypatch, place, caplog):
    from prefect.client.orchestration import get_client

    def fail(*_):
        raise KeyError(SECRET)

    monkeypatch.setattr(place, fail)
    with pytest.raises(mansu.MansuError, match="KeyError in fail") as raised:
        mansu.unlearn(**settings | {"precisions": "nf4"})
    assert raised.value.original.args == (SECRET,) and SECRET.encode() not in pickle.dumps(raised.value)
    stored = Path(os.environ["PREFECT_HOME"], "storage").iterdir()
    pickles = b"".join(base64.b64decode(path.read_bytes()) for path in stored)
    with get_client(sync_client=True) as client:
        told = "".join(str(run.state.message) for run in (*client.read_flow_runs(), *client.read_task_runs()))
    told += caplog.text + "".join(traceback.format_exception(raised.value)) + pickles.decode("latin-1")
    assert "KeyError in fail" in pickles.decode("latin-1") and SECRET not in told
    assert not files_holding(settings["store"], SECRET)


def test_a_listeners_own_error_comes_back_as_it_was(settings):
    with pytest.raises(ZeroDivisionError):
        mansu.unlearn(**settings, on_step=lambda _: 1 / 0)
