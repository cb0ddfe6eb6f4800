"""The sweeps that ship with the project: the paper's grids, and the comparison's."""

import pytest
from helpers import ROOT, write_sweep

from mansu.sweeps.definition import read_definition
from mansu_core.data.reading.sources import BENCHMARKS, data_set_named
from mansu_core.unlearn.methods import METHODS


@pytest.mark.parametrize(("name", "benchmarks"), [("wmdp", 3), ("muse", 2)])
def test_the_papers_grids_cross_every_model_benchmark_and_method(name, benchmarks):
    path = ROOT / "deployments" / f"paper-{name}.yaml"
    configs = [config for _, config in read_definition(path).cells]
    assert len({(config.model, config.forget, config.method) for config in configs}) == 3 * benchmarks * 9
    assert {config.method for config in configs} == METHODS.keys() - {"repselect", "undial", "wga"}
    assert "NOT YET RUN" in path.read_text()
    known = {each.repository for each in BENCHMARKS.values()} | {"cais/wmdp-corpora", "cais/wmdp-bio-forget-corpus"}
    for config in configs:
        sources = (config.forget, config.retain, config.utility, *config.teach.rows)
        assert {data_set_named(source).repository for source in sources} <= known
        assert bool(config.teach.epochs) == (name == "muse")


def test_the_comparison_gives_every_method_the_same_budget():
    for name, count in (("capitals", 8), ("tofu", 5)):
        configs = [config for _, config in read_definition(ROOT / "benchmarks/comparison" / f"{name}.yaml").cells]
        assert len({config.method for config in configs}) == count
        assert len({(config.trials, config.train.candidates, config.limits) for config in configs}) == 1
        assert name == "tofu" or all(c.train.augment for c in configs if not c.method.startswith("mansu"))


def test_yaml_may_merge_and_override(tmp_path):
    (tmp_path / "grid.yaml").write_text("base: &b {model: m, forget: f, retain: r}\naxes: {x: {a: {<<: *b, model: n}}}")
    assert read_definition(tmp_path / "grid.yaml").cells[0][1].model == "n"


def test_axes_groups_and_exclusions(tmp_path):
    (tmp_path / "base.yaml").write_text("model: m\nforget: f\nretain: r\nout: ignored\ntrain: {steps: 5}\n")
    (tmp_path / "my grid.yaml").write_text(
        f"base: {tmp_path / 'base.yaml'}\n"
        "axes:\n  size: {small: , big: {train: {batch_size: 9}}}\n  train.learning_rate: [1e-2, 0.5]\n"
        "exclude: [{size: big, train.learning_rate: 0.01}]\n"
    )
    definition = read_definition(tmp_path / "my grid.yaml")
    assert definition.name == "my-grid"
    assert [(*labels.values(), config.train.steps, config.train.batch_size) for labels, config in definition.cells] == [
        ("small", 0.01, 5, None),
        ("small", 0.5, 5, None),
        ("big", 0.5, 5, 9),
    ]


def test_the_nightly_sweep_is_valid():
    assert len(read_definition(ROOT / "deployments" / "nightly.yaml").cells) == 8


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"axes": {"train.steps": [4, 0]}}, "In the cell train.steps=0: Bad value for `train.steps`"),
        ({"axes": {"train.step": [4]}}, "Did you mean `train.steps`"),
        ({"axes": {"related": [None, "absent.jsonl"]}}, "Cannot read absent.jsonl"),
        (
            {"axes": {"seed": list(range(101)), "train.steps": list(range(100))}},
            "10,100 cells, and the limit is 10,000",
        ),
        ({"axes": {"seed": 3}}, "must be a list"),
        ({"axes": {"seed": []}}, "has no values"),
        ({"axes": {"seed": [0], "again": {"a": {"seed": 1}}}}, "Two axes set `seed`"),
        ({"axes": {"store": ["a"]}}, "cannot set `store`"),
        ({"axes": {"state": {"a": {"seed": 1}}}}, "cannot be called `state`"),
        ({"axes": {"seed": [0]}, "exclude": [{"seed": 1}]}, "but the axis has 0"),
        ({"axes": {"seed": [0]}, "exclude": [{"sead": 0}]}, "not an axis"),
        ({"axes": {"seed": [0]}, "exclude": [{"seed": 0}]}, "leave no cell"),
        ({"name": "../up"}, "Bad value for `name`"),
        ({"seed": [0, 1]}, "config keys go under `base` or `axes`"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_runs(settings, command, tmp_path, parts, cause):
    code, printed = command("sweep", write_sweep(tmp_path / "bad.yaml", settings, **parts))
    assert code == 2 and cause in printed and not settings["store"].exists()
