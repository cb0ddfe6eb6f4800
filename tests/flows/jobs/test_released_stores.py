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
from mansu_tasks.reports.findings import headline
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.sweep_tables import saved_table, table_place, write_table

ONLY_0_1 = pytest.mark.parametrize("runs", [ROOT / "tests/stores/0.1.0.tar.xz"], ids=["0.1.0"], indirect=True)


def rewrite_result(store, key, name, changes):
    result, manifest = store.find(key), store.manifest(key)
    files = {each: store.read(result, each) for each in result.checksums}
    shutil.rmtree(store.path(f"steps/{key}"))
    store.put(key, files | {name: json.dumps(json.loads(files[name]) | changes).encode()}, manifest)


@pytest.fixture(params=sorted(ROOT.glob("tests/stores/*.tar.xz")), ids=lambda path: path.name)
def runs(request, temporary, tmp_path, monkeypatch):
    """The id, verdict and weights of each run. The working folder holds the store and the runs' inputs."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    # Since 0.2.0 a single run notes the full path of its model, which was in the folder where the store was written.
    store = Store("store")
    for result in (store.find(path.parents[1].name) for path in list(Path("store").glob("steps/*/*/run.json"))):
        rewrite_result(store, result.key, "run.json", {"model": "model"})
    return json.loads(Path("expected.json").read_text())


def test_it_is_listed_and_verified(runs, command):
    assert list(mansu.results("nightly", store="store")["cell"]) == [runs["later"]["id"]]
    code, printed = command("status", "--history")
    for run in runs.values():
        (line,) = (line for line in printed.splitlines() if line.lstrip().startswith(run["id"][:10]))
        assert run["verdict"] in line
    assert code == 0 and "none damaged" in command("store", "verify")[1]


def test_the_dashboard_opens_every_run_and_its_stored_report(runs):
    pages = every_page("store")
    listed = [run for name, run in runs.items() if name != "earlier" or not Path("store/history").exists()]
    assert all(any(url.startswith(f"/runs/{run['id']}") for url in pages) for run in listed)
    stored = next(Path("store/steps", cell := runs["later"]["id"]).glob("*/report.html")).read_text()
    assert pages[f"/runs/{cell}/report"] == stored and "Forget accuracy against" in pages["/sweeps/nightly/leaderboard"]


def test_it_is_made_private_and_a_plain_gc_takes_nothing(runs, command):
    assert Path("store/steps").stat().st_mode & 0o044
    before = files_holding(Path("store"), "")
    printed = command("store", "gc", "--delete")[1]
    assert Path("store/history").exists() or runs["earlier"]["id"][:10] in printed, "it is in no table"
    assert files_holding(Path("store"), "") == before
    assert [path for path in (Path("store"), *Path("store").iterdir()) if path.stat().st_mode & 0o077] == []


@ONLY_0_1
def test_a_pass_of_the_first_release_is_no_pass(runs, command):
    store, cell, single = Store("store"), runs["later"]["id"], runs["unlearn"]["id"]
    rewrite_result(store, cell, "report.json", {"verdict": "pass"})
    write_table(store, table_place("nightly"), saved_table(store, "nightly").assign(verdict="pass"))
    record = json.loads((path := Path(f"store/runs/{single}.json")).read_text())
    path.write_text(json.dumps(record | {"verdict": "pass"}))
    rewrite_result(store, record["steps"][-1]["key"], "summary.json", {"verdict": "pass"})
    for run in (cell, single):
        code, printed = command("export", run, "--out", run)
        assert code == 4 and "weaker tests of mansu 0.1.0" in printed and Path(run, "model/model.safetensors").exists()
        assert json.loads(Path(run, "report.json").read_text())["verdict"] == "inconclusive"
        assert "# Verdict: inconclusive" in Path(run, "model/README.md").read_text()
    assert command("export", "nightly", "--best", "--out", "best")[0] == 3 and not Path("best").exists()
    assert list(mansu.results(store="store")["verdict"]) == ["inconclusive"]
    assert "pass" not in command("status", "--history")[1]


@pytest.mark.parametrize("runs", [ROOT / "tests/stores/0.2.0.tar.xz"], ids=["0.2.0"], indirect=True)
def test_a_pass_covers_only_the_formats_that_were_attacked(runs, command, first_run):
    rewrite_result(Store("store"), runs["later"]["id"], "report.json", {"verdict": "pass"})
    assert "can ship in BF16: " in command("export", runs["later"]["id"], "--out", "out")[1]
    assert "can ship in BF16 and NF4: " in headline(first_run.report | {"verdict": "pass"})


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
