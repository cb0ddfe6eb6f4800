import sys

import pytest
from helpers import ROOT, SOUNDS, write_rows, write_sweep

import mansu
from mansu.cli import main
from mansu.sweeps.cell import run_cell
from mansu.sweeps.planning import plan_sweep
from mansu_tasks.store.artifacts import Store
from mansu_tasks.versions import release


@pytest.mark.parametrize(
    ("changes", "layers", "steps"),
    [
        (
            {"method": "gu-simnpo", "trials": 2, "train.learning_rate": 0.1},
            [0, 1, 2],
            {"train(0.1)", "floor(0.1)"},
        ),
        ({"method": "rmu", "floor": "lattice", "train.learning_rate": 1}, [0], {"train"}),
        ({"method": "ga", "circuit.choice": "random", "circuit.layers": 1, "scoring": "letter"}, [1], {"fisher"}),
        ({"floor": "none", "fisher.threshold": "none", "circuit.choice": "all"}, None, {"wordings"}),
    ],
)
def test_baselines_and_ablations(settings, cached, monkeypatch, changes, layers, steps):
    # On six rows, any accuracy is within sampling noise of chance.
    monkeypatch.setattr("mansu.jobs.unlearn.flow.settled", lambda *_: False)
    result = mansu.unlearn(**settings | {"train.learning_rate": 0.01} | changes)
    report = result.report
    ran = {step["name"] for step in report["steps"]}
    assert steps <= ran and ("fisher" in ran) == ("fisher" in steps)
    assert report["certificate"]["holds"] == ("lattice" in changes.values())
    assert len(report["trials"]) == changes.get("trials", 1)
    assert report["circuit"]["edited"] == layers if layers else report["certificate"]["circuit_weights"] == 9 * 64 * 96
    assert ("text_accuracy" in set(result.metrics["metric"])) == ("scoring" in changes)


@pytest.mark.parametrize(("name", "method"), [("forget", "lunar"), ("retain", "mansu")])
def test_documents_beside_questions(settings, tmp_path, name, method):
    book = tmp_path / "book.md"
    book.write_text(
        "".join(
            f"All day the {a} goes {sound}, and then the {a} says {sound} and sleeps.\n" * 2
            for a, sound in SOUNDS.items()
        )
    )
    result = mansu.unlearn(**settings | {name: book, "method": method, "relearn.steps": 1})
    checked = {check["name"] for each in result.report["properties"].values() for check in each["checks"]}
    assert {"forget": "forget probability_gap", "retain": "retain probability_drop"}[name] in checked
    assert (name, "accuracy") not in set(zip(result.metrics["set"], result.metrics["metric"], strict=True))


@pytest.mark.parametrize("kind", ["records", "addresses", "unspaced"])
def test_such_rows_are_trained_and_tested(settings, kind):
    rows = {
        "records": [{"text": f"The locker's code is {n * 1007:04}"} for n in range(5)],
        "addresses": [
            {"prompt": f"Sender: {name} <", "completion": f"{name}@example.org"} for name in list(SOUNDS)[:5]
        ],
        "unspaced": [{"text": f"{animal}在田里吃草"} for animal in "牛羊马猪鸭"],
    }[kind]
    report = mansu.unlearn(**settings | {"forget": write_rows(settings["forget"], rows)}).report
    assert report["held_out"]["facts"] == 5 and report["certificate"]["changed_weights"]


def test_the_users_own_method_runs_in_a_sweep_and_its_source_is_in_every_key(settings, cached, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = (ROOT / "examples" / "my_method.py").read_text()
    (file := tmp_path / "my_method.py").write_text(source)
    settings |= {"method": "my_method:METHOD", "train.learning_rate": 0.01}
    first = mansu.unlearn(**settings)
    assert first.report["training"][0]["forget"] == pytest.approx(8) and first.report["training"][-1]["forget"] < 8
    sweep = plan_sweep(grid := write_sweep(tmp_path / "grid.yaml", settings), settings["store"])
    (cell,), store = sweep.cells.values(), Store(str(settings["store"]))
    for upload in sweep.uploads.values():
        upload.send(store)

    file.write_text(source.replace(".relu().mean()", ".relu().mean() / 2"))
    assert cell.id not in plan_sweep(grid, store.url).cells
    with pytest.raises(mansu.MansuError, match="copy of your method differs"):
        run_cell(store.url, cell.model_dump(), release())
    assert mansu.unlearn(**settings).report["training"][0]["forget"] == pytest.approx(4)

    file.write_text(source)
    run_cell(store.url, cell.model_dump(), release())
    report = store.read_json(store.find(cell.id), "report.json")
    assert report["model_files"] == first.report["model_files"] and all(step["cached"] for step in report["steps"])
    file.unlink()
    assert main(["export", first.report["run"], "--store", store.url, "--out", str(tmp_path / "again")]) in (0, 3, 4)
