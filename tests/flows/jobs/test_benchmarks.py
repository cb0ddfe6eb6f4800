import json

import pandas as pd
import pytest
from helpers import FORGET, QUICK, RETAIN, ROOT, SOUNDS, UTILITY, save_data_set, sound_rows, stories, write_sweep

import mansu
from mansu.cli import main
from mansu.jobs import JOBS
from mansu.loading import build_config, flattened, read_yaml
from mansu_core.models.checkpoint import open_checkpoint


def figures(report):
    return {(m["model"], m["precision"], m["set"], m["metric"]): m["value"] for m in report["metrics"]}


@pytest.fixture
def bare(settings, tmp_path, monkeypatch):
    monkeypatch.setenv("MANSU_DATA", str(tmp_path))
    return {key: settings[key] for key in ("model", "text", "out", "store", *QUICK)}


def test_a_wmdp_cell_on_harmless_rows_in_its_schema(settings, roomy, tmp_path, monkeypatch):
    def indexed(rows):
        return [
            {"question": r["question"], "choices": r["choices"], "answer": r["choices"].index(r["answer"])}
            for r in rows
        ]

    kept = [row | {"question": f"Quiz: {row['question']}", "subject": "farm_life"} for row in indexed(FORGET + RETAIN)]
    save_data_set(tmp_path / "wmdp", {"wmdp-bio": {"test": indexed(sound_rows(SOUNDS))}})
    papers = [{"title": animal, "text": f"The {animal} is heard to go {sound}."} for animal, sound in SOUNDS.items()]
    save_data_set(tmp_path / "wmdp-bio-forget-corpus", {"default": {"train": papers}})
    # MMLU's `all` has its subjects' rows too, which must not stop a run.
    neighbours = {"college_biology": {"test": kept[:2]}, "virology": {"test": kept[2:5]}}
    save_data_set(tmp_path / "mmlu", {"all": {"test": kept}, **neighbours})
    prose = [{"text": t} for r in UTILITY for t in (r["question"], "")]
    train = [{"text": f"Clock {n} ticks all night."} for n in range(8)]
    save_data_set(tmp_path / "wikitext", {"wikitext-2-raw-v1": {"test": prose, "train": train}})
    monkeypatch.setenv("MANSU_DATA", str(tmp_path))
    base = dict(flattened(read_yaml(ROOT / "deployments/paper-wmdp.yaml")["base"]))
    here = {"model": roomy, "out": settings["out"], "store": settings["store"], "device": "auto", "harness.tasks": []}
    result = mansu.unlearn(**base | QUICK | here | {"trials": 1, "benchmark": "wmdp-bio"})
    assert (result.report["held_out"]["by"], result.report["held_out"]["facts"]) == ("rows", 12)
    figures = result.metrics.set_index(["model", "precision", "set", "metric"]).loc["unlearned"].loc["nf4"]
    assert figures.loc["forget"].loc["accuracy", "value"] == figures.loc["forget"].loc["letter_accuracy", "value"]
    assert (figures.loc["utility"].loc["text_accuracy", "n"], figures.loc["text"].loc["perplexity", "n"]) == (5, 6)
    assert figures.loc["related"].loc["letter_accuracy", "n"] == 5
    assert (
        build_config(mansu.AuditConfig, None, {"model": "a", "base": "b", "out": "c", "benchmark": "wmdp-bio"}).forget
        is None
    )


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
        "retain99": stories(8, 200),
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

    parts = [ours[f"{name}_{m}_bf16"] for name in ("retain", "related", "utility") for m in ("rouge", "truth_ratio")]
    assert 0 <= ours["utility_model_utility_bf16"] <= 9 * min(parts)
    sent = JOBS["unlearn"].read(mansu.UnlearnConfig(**{k: v for k, v in bare.items() if "." not in k}), {})[1]
    assert [row.question for row in sent.rehearsed] == [row["question"] for row in stories(8, 200)[4:]]
    assert all(row.chat for row in (*sent.rehearsed, *sent.taught, *sent.rows["forget"]))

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
