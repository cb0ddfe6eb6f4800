"""The output folder loses nothing that a run does not replace, and is private."""

import os
import resource
import shutil
from pathlib import Path

import fsspec
import pytest
from helpers import files_holding

import mansu
from mansu.jobs.output import Output
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.weights import export
from mansu_tasks.store.filesystem import FileSystem


@pytest.fixture(params=["disk", "url"])
def out(request, tmp_path):
    return FileSystem(f"{'memory://' * (request.param == 'url')}{tmp_path}/out")


def finish(out, files, job="unlearn", meanwhile=lambda: None):
    output = Output(out.url, job, "memory://store", {})
    with output.staging() as folder:
        for name, text in (files | {"report.html": job}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        meanwhile()
        return output.publish(folder, {"mansu": "0", "job": job, "run": "abc"})


def contents(out):
    names = [path.removeprefix(f"{out.root}/") for path in out.fs.find(out.root)]
    return {name: out.get(name).decode() for name in names if not name.startswith("report.")}


@pytest.mark.parametrize("name", ["notes.txt", "model/notes.txt", "adapter/adapter_config.json", "trace.json"])
def test_a_file_that_is_put_there_during_a_run_stays(out, name):
    finish(out, {"model/model-1.safetensors": "old"})
    report = finish(out, {"model/model.safetensors": "new"}, meanwhile=lambda: out.write(name, b"mine"))
    assert contents(out) == {"model/model.safetensors": "new", name: "mine"}
    assert report["files"] == ["model/model.safetensors"] and report["earlier_files"] == []


@pytest.mark.parametrize("name", ["model/config.json", "model/adapter_config.json", "model", "report.json"])
def test_one_that_is_in_the_way_is_not_overwritten_or_mixed_in(out, name):
    with pytest.raises(mansu.MansuError, match="mansu export abc"):
        finish(out, {"model/config.json": "new"}, meanwhile=lambda: out.write(name, b"mine"))
    assert out.get(name) == b"mine" and len(out.fs.find(out.root)) == 1


def test_a_second_run_is_refused_while_the_first_goes_on(out):
    def second():
        with pytest.raises(mansu.InputError, match="Another run is writing"):
            finish(out, {"model/config.json": "second"})

    finish(out, {"model/config.json": "first"}, meanwhile=second)
    assert contents(out) == {"model/config.json": "first"}


def test_an_audit_does_not_take_the_folder_of_a_model(out):
    finish(out, {"circuit.json": "audited"}, "audit")
    finish(out, {"model/config.json": "kept"})
    with pytest.raises(mansu.InputError, match="holds a model from `unlearn`"):
        finish(out, {}, "audit")
    assert contents(out) == {"model/config.json": "kept"} and out.get("report.html") == b"unlearn"


def test_a_run_that_is_stopped_while_it_moves_in_can_be_repeated(out, monkeypatch):
    files, move_in = {"model/a.safetensors": "a", "model/b.safetensors": "b"}, Output._move_in
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Output, "_move_in", lambda *given: 1 / 0 if "b." in given[2] else move_in(*given))
        finish(out, files)
    assert out.get("model/a.safetensors") and not out.get("report.json")
    finish(out, {"model/c.safetensors": "c"})
    assert contents(out) == {"model/c.safetensors": "c"}


def test_places_that_would_be_misread(tmp_path):
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / "model").symlink_to(tmp_path)
    for place, cause in (
        (Path("s3://bucket/x"), "lost a slash"),
        (tmp_path / "store" / "steps" / "x", "inside the store"),
        (tmp_path / "linked", "holds other files"),
    ):
        with pytest.raises(mansu.InputError, match=cause):
            Output(str(place), "unlearn", str(tmp_path / "store"), {})


def test_a_run_is_whole_and_private_and_exports_again_by_its_id(settings, command, tmp_path, monkeypatch):
    model = shutil.copytree(settings["model"], tmp_path / "source")
    extras = {"additional_chat_templates/tool_use.jinja": "{{ messages }}", "NOTICE": "Credit."}
    for name, text in (extras | {"train.jsonl": "rows", "original/consolidated.pth": "weights"}).items():
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_text(text)
    mask = os.umask(0)
    try:
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path)
            result = mansu.unlearn(**settings | {"model": "source"})
        code, printed = command("export", result.report["run"], "--out", tmp_path / "a" / "b")
    finally:
        os.umask(mask)
    assert code == result.exit_code != 0 and f"Verdict: {result.verdict}" in printed
    written = [
        path for folder in ("out", "store", "a") for path in (tmp_path / folder, *(tmp_path / folder).rglob("*"))
    ]
    assert [path for path in written if path.stat().st_mode & 0o077] == []

    def read(folder):
        return {str(path.relative_to(folder)): path.read_bytes() for path in files_holding(folder, "")}

    assert read(tmp_path / "a" / "b") == read(result.out)
    assert read(model).keys() ^ read(result.model_dir).keys() == {
        "train.jsonl",
        "original/consolidated.pth",
        "README.md",
    }
    card = (result.model_dir / "README.md").read_text()
    assert f"# Verdict: {result.verdict}" in card and result.report["run"] in card and str(tmp_path) not in card

    monkeypatch.chdir(tmp_path)
    assert command("export", result.report["run"][:8], "--out", "memory://bucket/x")[0] == code
    assert fsspec.filesystem("memory").cat("bucket/x/model/NOTICE") == b"Credit." and not list(tmp_path.glob("memory*"))
    remote = mansu.unlearn(**settings | {"model": "source", "out": "memory://bucket/x"})
    assert remote.model_dir == "memory://bucket/x/model" and remote.metrics.equals(result.metrics)


def test_a_full_disk_is_one_message(settings, tmp_path, monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(mansu.MansuError, match=r"Cannot write the model's files: .*File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        try:
            export(open_checkpoint(str(settings["model"])), {}, tmp_path / "model")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(mansu.InputError, match="Make room"):
        mansu.unlearn(**settings)
    assert not (settings["store"] / "steps").exists()
