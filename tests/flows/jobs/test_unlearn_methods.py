import pytest
from helpers import SOUNDS, write_rows

import mansu
from mansu_core.unlearn.method import Defaults, Method, from_loss
from mansu_core.unlearn.methods import METHODS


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


def test_a_new_method_is_one_value(settings, cached, monkeypatch):
    def loss(answers):
        seen.append(answers)
        return answers.log_probs_B.mean()

    seen, defaults = [], Defaults(steps=2, learning_rate=0.1, batch_size=3, retain_weight=1.0, retain_loss="nll")
    method = Method("mine", defaults, from_loss(loss), lambda layout, *_: layout.down_weights([2]))
    monkeypatch.setitem(METHODS, "mine", method)
    report = mansu.unlearn(**settings | {"train.steps": None}, method="mine").report
    assert [line["forget"] for line in report["training"]] == [answers.log_probs_B.mean().item() for answers in seen]
    assert len(seen) == 10 and report["circuit"]["edited"] == [2] and report["config"]["train"]["learning_rate"] == 0.1
