"""Each release's store, as tests/stores/write_store.py made it, under today's code."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from browsing import every_page
from helpers import CODES, ROOT, files_holding, save_tiny

import mansu
from mansu_core.digests import sha256


@pytest.fixture(params=sorted(ROOT.glob("tests/stores/*.tar.xz")), ids=lambda path: path.name)
def runs(request, temporary, tmp_path, monkeypatch):
    """The id, verdict and weights of each run. The working folder holds the store and the runs' inputs."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_it_is_listed_and_verified(runs, command):
    assert list(mansu.results("nightly", store="store")["cell"]) == [runs["later"]["id"]]
    code, printed = command("status", "--history")
    for run in runs.values():
        (line,) = (line for line in printed.splitlines() if line.startswith(run["id"][:10]))
        assert run["verdict"] in line
    assert code == 0 and "none damaged" in command("store", "verify")[1]


def test_the_dashboard_opens_every_run_and_its_stored_report(runs):
    pages = every_page("store")
    assert all(any(url.startswith(f"/runs/{run['id']}") for url in pages) for run in runs.values())
    stored = next(Path("store/steps", cell := runs["later"]["id"]).glob("*/report.html")).read_text()
    assert pages[f"/runs/{cell}/report"] == stored and "Forget accuracy against" in pages["/sweeps/nightly/leaderboard"]


def test_it_is_made_private_and_a_plain_gc_takes_nothing(runs, command):
    assert Path("store/steps").stat().st_mode & 0o044
    before = files_holding(Path("store"), "")
    assert runs["earlier"]["id"][:10] in command("store", "gc", "--delete")[1]
    assert files_holding(Path("store"), "") == before
    assert [path for path in (Path("store"), *Path("store").iterdir()) if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("name", ["unlearn", "tuned", "audit", "revoke", "earlier", "later"])
def test_each_run_exports_the_same_weights(runs, command, name):
    run = runs[name]
    code, printed = command("export", run["id"], "--out", "out")
    assert code == CODES[run["verdict"]] and f"Verdict: {run['verdict']}" in printed
    assert {str(p.relative_to("out")): sha256(p) for p in Path("out").glob("*/*.safetensors")} == run["weights"]
    assert json.loads(Path("out/report.json").read_text())["metrics"] and Path("out/metrics.parquet").is_file()
    if name == "revoke":
        report = json.loads(Path("out/report.json").read_text())
        scored = "cell({lambda:g},{gamma:g})-auc".format(**report["selected"])
        assert report["selected"]["lambda"] == 1 and scored in [step["name"] for step in report["steps"]]
    if name != "audit":
        assert Path("out/model/additional_chat_templates/tool_use.jinja").is_file()
        assert f"# Verdict: {run['verdict']}" in Path("out/model/README.md").read_text()


def test_only_the_model_that_a_run_started_from_is_taken(runs, command):
    shutil.move("model", "moved")
    save_tiny("llama", Path("model"), seed=1)
    for name in ("unlearn", "tuned", "revoke"):
        code, printed = command("export", runs[name]["id"], "--out", "out")
        assert code in (1, 2) and "not those that the run" in printed and not Path("out/model").exists()
    for name, flags in (("unlearn", ["--model", "moved"]), ("later", [])):
        command("export", runs[name]["id"], "--out", name, *flags)
        assert sha256(Path(name, "model/model.safetensors")) == runs[name]["weights"]["model/model.safetensors"]


def test_it_is_purged(runs, command):
    store = Path("store")
    assert files_holding(store, "earlier cow") and files_holding(store, "later cow")
    assert command("store", "gc", "--purge", "nightly", "--delete")[0] == 0
    assert not files_holding(store, "earlier cow") + files_holding(store, "later cow")
    assert command("store", "verify")[0] == 0
    assert command("export", runs["unlearn"]["id"], "--out", "out")[0] == CODES[runs["unlearn"]["verdict"]]
    command(
        "store", "gc", "--delete", *(f"--purge={runs[name]['id']}" for name in ("unlearn", "tuned", "audit", "revoke"))
    )
    assert files_holding(store, "") == [store / "store.json"]


def test_its_sweep_runs_again_and_keeps_its_table(runs, command):
    (cell,) = mansu.sweep("nightly.yaml", store="store")["cell"]
    printed = command("status", "nightly", "--history")[1]
    assert 0 < printed.index(runs["later"]["id"][:10]) < printed.index(cell[:10])
    command("store", "gc", "--purge", "nightly", "--delete")
    assert not files_holding(Path("store"), "earlier cow") + files_holding(Path("store"), "later cow")
