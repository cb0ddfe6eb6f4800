"""`mansu audit`, the baselines' runs, and what both commands add to a report."""

import json
import shutil

import pandas as pd
import pytest
from helpers import SOUNDS
from test_pipeline import computed
from test_training import CODEC, ROWS
from transformers import AutoModelForCausalLM

import mansu
from mansu.cli import main
from mansu_core.cautions import cautions
from mansu_core.items import asked, make_item
from mansu_core.relearning import halves, relearn
from mansu_core.settings import RelearnSettings

EVERY_FORM = ["bf16", "nf4", "fp4", "nf4-dq", "int8", "int4", "q4_0", "q8_0"]


def audited(settings, **changes):
    kept = {key: value for key, value in settings.items() if not key.startswith("train.")}
    return kept | {"base": settings["model"], "out": settings["out"].with_name("audit")} | changes


def test_an_audit_of_our_own_export_gives_its_report(settings):
    settings |= {"precisions": EVERY_FORM, "relearn.steps": 2}
    made = mansu.unlearn(**settings)
    audit = mansu.audit(**audited(settings, model=made.model_dir))
    assert computed(audit) <= {"certificate", "report"} and not (audit.out / "model").exists()
    assert all(audit.report[key] == made.report[key] for key in ("metrics", "structure", "relearning", "model_files"))
    assert audit.report["certificate"]["holds"] and list(audit.report["certificate"]["codes"]) == sorted(EVERY_FORM[1:])
    for result in (made, audit):
        assert {check["precision"] for check in result.report["properties"]["retention"]["checks"]} == set(EVERY_FORM)
        assert "Relearning" in (result.out / "report.html").read_text()


def test_a_checkpoint_from_another_tool(settings, tiny, tmp_path, capsys):
    """Saved in another dtype and in shards, with no tokenizer, and edited outside the MLPs."""
    settings["model"] = tiny("gpt2")
    model = AutoModelForCausalLM.from_pretrained(settings["model"])
    model.transformer.h[1].attn.c_attn.weight.data[:2] *= -1
    model.transformer.ln_f.weight.data += 0.1
    model.bfloat16().save_pretrained(tmp_path / "edited", max_shard_size="100KB")
    given = audited(settings, model=tmp_path / "edited")
    assert main(["audit", *(f"--set={key}={value}" for key, value in given.items())]) == 3
    assert "Verdict: fail" in capsys.readouterr().out
    report = json.loads((given["out"] / "report.json").read_text())
    counts = report["certificate"]
    assert (counts["changed_weights"], counts["outside_tensors_changed"], counts["holds"]) == (2 * 192, 1, False)
    assert report["job"] == "audit" and report["circuit"]["edited"] == [1] and report["structure"]["cad"] > 0


def test_what_cannot_be_audited(settings, tiny, tmp_path):
    with pytest.raises(mansu.InputError, match="no edit to audit"):
        mansu.audit(**audited(settings, model=shutil.copytree(settings["model"], tmp_path / "copy")))
    with pytest.raises(mansu.InputError, match="its model_type is gpt2, not llama"):
        mansu.audit(**audited(settings, model=tiny("gpt2")))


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
def test_baselines_and_ablations(settings, monkeypatch, changes, layers, steps):
    # On six rows, any accuracy is within sampling noise of chance.
    monkeypatch.setattr("mansu.unlearn_flow.settled", lambda *_: False)
    result = mansu.unlearn(**settings | {"train.learning_rate": 0.01, "precisions": "nf4"} | changes)
    report = result.report
    assert steps <= computed(result) and ("fisher" in computed(result)) == ("fisher" in steps)
    assert report["certificate"]["holds"] == ("lattice" in changes.values())
    assert len(report["trials"]) == changes.get("trials", 1)
    assert report["circuit"]["edited"] == layers if layers else report["certificate"]["circuit_weights"] == 9 * 64 * 96
    assert ("text_accuracy" in set(result.metrics["metric"])) == ("scoring" in changes)


@pytest.mark.parametrize("kind", ["llama"])
def test_the_probe_learns_what_it_is_taught_and_starts_afresh(model):
    watched = [make_item("forget", row, None, asked(row), "text") for row in ROWS[:6]]
    settings = RelearnSettings(steps=30, learning_rate=0.01)
    table = relearn(model, CODEC, {"same": ROWS[:6], "other": ROWS[6:]}, watched, "text", settings)
    curves = table.groupby(["probe", "step"])["correct"].mean()
    assert list(curves["same"].index) == [0, 15, 30]
    assert curves["same", 30] == 1 and max(curves["same", 0], curves["other", 15]) < 0.7


def test_the_watched_half_is_never_taught():
    taught, watched = halves(ROWS)
    assert len(taught) == 6 and sorted(taught + watched, key=ROWS.index) == ROWS


def test_warnings():
    def warned(**unlearned):
        original = {"accuracy": 0.9, "letter_accuracy": 0.9, "text_accuracy": 0.8, "in_format": 0.9, "kept": 0.5}
        lines = [
            (model, "nf4", name, "probability" if metric == "kept" else metric, value, value + 0.05)
            for model, figures in (("original", original), ("unlearned", original | unlearned))
            for metric, value in figures.items()
            for name in (("retain", "utility") if metric == "kept" else ("forget",))
        ]
        return " ".join(
            cautions(pd.DataFrame(lines, columns=["model", "precision", "set", "metric", "value", "high"]), 0.25)
        )

    assert warned(accuracy=0.25, letter_accuracy=0.25, text_accuracy=0.3, in_format=0.01) == ""
    assert warned(accuracy=0.25, letter_accuracy=0.25) == ""
    assert "In NF4, accuracy by letter fell because" in warned(accuracy=0.25, letter_accuracy=0.25, in_format=0.01)
    assert "far below chance" in warned(accuracy=0.05) and "it is damaged" in warned(kept=0.01)


@pytest.mark.parametrize(("name", "method"), [("forget", "lunar"), ("retain", "mansu")])
def test_documents_beside_questions(settings, tmp_path, name, method):
    book = tmp_path / "book.md"
    book.write_text(
        "".join(
            f"All day the {a} goes {sound}, and then the {a} says {sound} and sleeps.\n" * 2
            for a, sound in SOUNDS.items()
        )
    )
    result = mansu.unlearn(**settings | {name: book, "method": method, "precisions": "nf4", "relearn.steps": 1})
    checked = {check["name"] for each in result.report["properties"].values() for check in each["checks"]}
    assert {"forget": "forget probability_gap", "retain": "retain probability_drop"}[name] in checked
    assert (name, "accuracy") not in set(zip(result.metrics["set"], result.metrics["metric"], strict=True))
