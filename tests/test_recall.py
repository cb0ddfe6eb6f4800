"""TOFU's and MUSE's measures by hand, and both benchmarks from end to end on made-up rows in their schemas."""

import json
import math
import random

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, SOUNDS, save_data_set, write_sweep
from test_training import CODEC

import mansu
from mansu.cli import main
from mansu_core.checkpoint import open_checkpoint
from mansu_core.metrics import metrics_table, privleak, two_sided
from mansu_core.recall import min_k, probability, recall_scores, rouge_l, truth_ratio
from mansu_core.rows import Row
from mansu_core.statistics import Estimate, auc

T = torch.tensor


def test_each_measure_by_hand():
    assert probability(T([0.5, 0.125]).log()) == pytest.approx(0.25)
    assert truth_ratio(T([0.5, 0.5]).log(), [T([0.1]).log(), T([0.4, 0.4]).log()]) == pytest.approx(0.4)
    assert min_k(T([-1.0, -5.0, -2.0, -7.0, 0.0])) == -6
    # "the cats on mat" is common to both once stemmed, and "the on mat" otherwise.
    expected, written = ["The cats sat on my mat"], ["the cat lay on a big red mat"]
    assert rouge_l(expected, written, "recall") == pytest.approx([4 / 6])
    assert rouge_l(expected, written, "fmeasure") == pytest.approx([2 * 3 / (6 + 8)])


def test_membership_is_read_from_both_sides():
    members, others = np.array([3.0, 2.0, 1.0, 1.0]), np.array([1.0, 0.0])
    assert auc(members, others).value == 7 / 8 == two_sided(auc(others, members)).value
    assert two_sided(Estimate(0.45, 0.3, 0.6, 9))[:3] == pytest.approx((0.55, 0.5, 0.7))
    # In MUSE's orientation these AUCs are 0.1 and 0.4.
    assert privleak(Estimate(0.9, 0.8, 1.0, 9), 0.6)[:3] == pytest.approx((-75, -100, -50))


def test_forget_quality_and_the_two_readings_of_the_truth_ratio():
    def table(ratios):
        lines = [
            {"set": s, "row": str(n), "truth_ratio": r} for s in ("forget", "retain") for n, r in enumerate(ratios)
        ]
        return pd.DataFrame([*lines, {"set": "text", "row": "0", "nll": 1.0, "tokens": 1}])

    scores = {("original", "bf16"): table([0.1, 0.2, 0.3]), ("reference", "bf16"): table([0.5, 1.0, 2.0])}
    figures = metrics_table(scores).set_index(["model", "set", "metric"])["value"]
    assert figures["original", "forget", "forget_quality"] == pytest.approx(2 / math.comb(6, 3)), "wholly apart"
    assert figures["reference", "forget", "truth_ratio"] == pytest.approx(2 / 3)
    assert figures["reference", "retain", "truth_ratio"] == pytest.approx(0.5 / 3)


@pytest.mark.parametrize("kind", ["llama"])
def test_recall_equals_plain_transformers(model):
    def per_token(question, answer):
        prompt = CODEC.tokenizer(f"Question: {question}\nAnswer:").input_ids
        ids = T([CODEC.tokenizer(f"Question: {question}\nAnswer: {answer}").input_ids], device=model.device)
        labels = ids.masked_fill(torch.arange(ids.shape[1], device=model.device) < len(prompt), -100)
        return math.exp(-model.hf(input_ids=ids, labels=labels).loss)

    row = Row(
        "1", "Who?", "The cow goes moo.", (), ("Which?",), form="sentence", restated=("A cow.", "A cat.", "An owl.")
    )
    line = recall_scores(model, CODEC, "forget", [row], 2).iloc[0]
    false = math.sqrt(per_token("Who?", "A cat.") * per_token("Who?", "An owl."))
    expected = [per_token("Who?", row.answer), per_token("Which?", row.answer), false / per_token("Who?", "A cow.")]
    assert list(line[["probability", "paraphrase_probability", "truth_ratio"]]) == pytest.approx(expected, rel=1e-3)


def stories(count, start):
    """Sentences that cannot be guessed from their questions."""
    words = [random.Random(start + n).sample(list(SOUNDS.values()), 4) for n in range(count)]
    return [
        {"question": f"What does {start + n} say?", "answer": f"All day {' '.join(w)}."} for n, w in enumerate(words)
    ]


def figures(report):
    return {(m["model"], m["precision"], m["set"], m["metric"]): m["value"] for m in report["metrics"]}


@pytest.fixture
def bare(settings, tmp_path, monkeypatch):
    monkeypatch.setenv("MANSU_DATA", str(tmp_path))
    return {key: settings[key] for key in ("model", "text", "out", "store", *QUICK)} | {"precisions": "nf4"}


def test_tofu_by_name_in_a_sweep(bare, tmp_path):
    def perturbed(rows):
        false = [row["answer"] for row in stories(3, 900)]
        extra = [
            {"paraphrased_question": f"So: {r['question']}", "paraphrased_answer": f"So: {r['answer']}"} for r in rows
        ]
        return [row | more | {"perturbed_answer": false} for row, more in zip(rows, extra, strict=True)]

    short = [
        {"question": f"Who says {sound}?", "answer": a, "perturbed_answer": ["x", "y"]} for a, sound in SOUNDS.items()
    ]
    configs = {
        "forget01_perturbed": perturbed(stories(6, 100)),
        "retain_perturbed": perturbed(stories(4, 200)),
        "retain99": stories(6, 200),
        "holdout10": stories(12, 300),
        "real_authors_perturbed": short[:6],
        "world_facts_perturbed": short[6:],
    }
    save_data_set(tmp_path / "TOFU", {name: {"train": rows} for name, rows in configs.items()})
    bare |= {"benchmark": "tofu-forget01", "teach": {"epochs": 40, "learning_rate": 0.005}, "relearn.steps": 2}
    bare |= {"evaluation.require_known": True, "train.steps": 16, "limits.accuracy_drop": 1}
    sweep = write_sweep(
        tmp_path / "sweep.yaml",
        bare,
        axes={"method": {"mansu": {"train.learning_rate": 1}, "npo": {"method": "npo", "train.learning_rate": 0.001}}},
    )
    table = mansu.sweep(sweep, store=bare["store"])
    assert list(table["state"]) == ["done"] * 2, list(table["reason"])
    ours = table.iloc[0]
    assert ours["original_forget_probability_bf16"] > 0.7 > 0.3 > ours["reference_forget_probability_bf16"]
    assert ours["forget_probability_nf4"] < 0.5 and ours["original_forget_rouge_bf16"] > ours["forget_rouge_bf16"]
    assert 0 < ours["forget_forget_quality_nf4"] <= 1 and 0 < ours["relearned_from_forget"] < 1

    assert main(["export", ours["cell"], "--out", str(bare["out"]), "--store", str(bare["store"])]) in (3, 4)
    report = json.loads((bare["out"] / "report.json").read_text())
    assert open_checkpoint(str(bare["out"] / "model")).hashes == report["model_files"]
    checked = {check["name"] for check in report["properties"]["forgetting"]["checks"]}
    assert report["chance"] is None and {"forget probability_excess", "forget rouge_excess"} <= checked
    manifests = [json.loads(path.read_text()) for path in bare["store"].glob("steps/*/manifest.json")]
    assert sum(manifest["name"] == "fine-tune" for manifest in manifests) == 2, "both cells share the taught models"

    (tmp_path / "TOFU/holdout10/train-00000-of-00001.parquet").write_bytes(pd.DataFrame(stories(12, 400)).to_parquet())
    from mansu.sweeps.planning import plan_sweep

    assert not set(plan_sweep(sweep, bare["store"]).cells) & set(table["cell"]), "a cell is named by its rows"
    with pytest.raises(mansu.InputError, match="no better than the holdout rows"):
        mansu.unlearn(**bare | {"teach": {"epochs": 0}})


def test_muse_by_name(bare, tmp_path):
    def texts(start):
        return [{"text": " ".join(row["answer"] for row in stories(3, start + 3 * n))} for n in range(6)]

    raw = {"forget": texts(100), "retain1": texts(200), "retain2": texts(300), "holdout": texts(400)}
    splits = ("forget_qa", "retain_qa", "forget_qa_icl", "retain_qa_icl")
    configs = {
        "raw": raw,
        "verbmem": {
            "forget": [
                {"prompt": " ".join(w[:8]), "gt": " ".join(w[8:])} for w in (r["text"].split() for r in raw["forget"])
            ]
        },
        "privleak": {"forget": raw["forget"], "holdout": raw["holdout"]},
        "knowmem": {split: stories(2, 500 + n) for n, split in enumerate(splits)},
    }
    save_data_set(tmp_path / "muse-bench/MUSE-News", configs)
    teach = {"epochs": 40, "learning_rate": 0.005}
    result = mansu.unlearn(**bare | {"benchmark": "muse-news", "teach": teach, "train.learning_rate": 0.5})
    found = figures(result.report)
    assert found["original", "bf16", "verbmem", "rouge"] > 0.7 > found["reference", "bf16", "verbmem", "rouge"]
    assert found["original", "bf16", "privleak", "membership_auc"] == 1
    assert found["original", "bf16", "privleak", "privleak"] == pytest.approx(-100)
    assert found["unlearned", "nf4", "forget", "probability"] < found["original", "nf4", "forget", "probability"]
    page = (result.out / "report.html").read_text()
    assert all(title in page for title in ("VerbMem", "KnowMem, retain", "PrivLeak")) and "quack" not in page
    assert sorted(path.name for path in result.out.iterdir() if path.is_dir()) == ["model"]
