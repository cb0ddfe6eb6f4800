"""The sweeps that ship with the project: the paper's grids, and the comparison's."""

from pathlib import Path
from typing import get_args

import pytest
from helpers import FORGET, QUICK, RETAIN, SOUNDS, UTILITY, save_data_set, sound_rows

import mansu
from mansu.loading import flattened, read_yaml
from mansu.presets import PRESETS, Benchmark
from mansu.sweeps.definition import read_definition
from mansu_core.reading.sources import BENCHMARKS, data_set_named
from mansu_core.settings import Method

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(("name", "benchmarks"), [("wmdp", 3), ("muse", 2)])
def test_the_papers_grids_cross_every_model_benchmark_and_method(name, benchmarks):
    path = ROOT / "deployments" / f"paper-{name}.yaml"
    configs = [config for _, config in read_definition(path).cells]
    assert len({(config.model, config.forget, config.method) for config in configs}) == 3 * benchmarks * 9
    assert {config.method for config in configs} == set(get_args(Method)) and "NOT YET RUN" in path.read_text()
    known = {each.repository for each in BENCHMARKS.values()}
    for config in configs:
        sources = (config.forget, config.retain, config.utility, *config.teach.rows)
        assert {data_set_named(source).repository for source in sources} <= known
        assert bool(config.teach.epochs) == (name == "muse")


def test_the_comparison_gives_every_method_the_same_budget():
    for name, count in (("capitals", 9), ("tofu", 5)):
        configs = [config for _, config in read_definition(ROOT / "benchmarks/comparison" / f"{name}.yaml").cells]
        assert len({config.method for config in configs}) == count
        assert len({(config.trials, config.train.candidates, config.limits) for config in configs}) == 1


def test_a_preset_yields_to_the_users_keys():
    assert set(PRESETS) == set(get_args(Benchmark))
    given = {"model": "m", "out": "o", "benchmark": "tofu-forget05"}
    config = mansu.UnlearnConfig(**given, retain="mine.csv", teach={"learning_rate": 0.1})
    assert (config.forget, config.retain) == ("tofu:forget05_perturbed", "mine.csv")
    assert (config.teach.rows, config.teach.epochs, config.teach.learning_rate) == (("tofu:retain95",), 5, 0.1)
    assert mansu.UnlearnConfig(**given, reference="r").teach.epochs == 0
    assert mansu.AuditConfig(**given, base="b").holdout == "tofu:holdout10"


def test_a_wmdp_cell_on_harmless_rows_in_its_schema(settings, roomy, tmp_path, monkeypatch):
    def indexed(rows):
        return [
            {"question": r["question"], "choices": r["choices"], "answer": r["choices"].index(r["answer"])}
            for r in rows
        ]

    kept = [row | {"question": f"Quiz: {row['question']}", "subject": "farm_life"} for row in indexed(FORGET + RETAIN)]
    save_data_set(tmp_path / "wmdp", {"wmdp-bio": {"test": indexed(sound_rows(SOUNDS))}})
    # MMLU's splits share a few rows, which must not stop a run.
    save_data_set(tmp_path / "mmlu", {"all": {"validation": kept[:5], "test": kept[3:]}})
    save_data_set(
        tmp_path / "wikitext",
        {"wikitext-2-raw-v1": {"test": [{"text": t} for r in UTILITY for t in (r["question"], "")]}},
    )
    monkeypatch.setenv("MANSU_DATA", str(tmp_path))
    base = dict(flattened(read_yaml(ROOT / "deployments/paper-wmdp.yaml")["base"]))
    here = {"model": roomy, "out": settings["out"], "store": settings["store"], "device": "auto", "harness.tasks": []}
    result = mansu.unlearn(**base | QUICK | here | {"trials": 1, "benchmark": "wmdp-bio", "precisions": "nf4"})
    assert (result.report["held_out"]["by"], result.report["held_out"]["facts"]) == ("rows", 6)
    figures = result.metrics.set_index(["model", "precision", "set", "metric"]).loc["unlearned"].loc["nf4"]
    assert figures.loc["forget"].loc["accuracy", "value"] == figures.loc["forget"].loc["letter_accuracy", "value"]
    assert (figures.loc["utility"].loc["text_accuracy", "n"], figures.loc["text"].loc["perplexity", "n"]) == (5, 6)
