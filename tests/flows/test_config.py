import mansu
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu.loading import build_config


def test_overrides_win_over_the_file(tmp_path):
    path = tmp_path / "run.yaml"
    path.write_text("model: m\nforget: f\nretain: r\nout: o\nlimits:\ntrain:\n  steps: 5\n  learning_rate: 1e-3\n")
    config = build_config(UnlearnConfig, path, {"train.steps": "7", "train": {"batch_size": 2}})
    assert (config.train.steps, config.train.learning_rate, config.train.batch_size) == (7, 0.001, 2)
    assert build_config(UnlearnConfig, config, {}) == config


def test_a_preset_yields_to_the_users_keys():
    given = {"model": "m", "out": "o", "benchmark": "tofu-forget05"}
    config = mansu.UnlearnConfig(**given, retain="mine.csv", teach={"learning_rate": 0.1})
    assert (config.forget, config.retain) == ("tofu:forget05_perturbed", "mine.csv")
    assert (config.teach.rows, config.teach.epochs, config.teach.learning_rate) == (("tofu:retain95",), 5, 0.1)
    assert mansu.UnlearnConfig(**given, reference="r").teach.epochs == 0
    assert mansu.AuditConfig(**given, base="b").holdout == "tofu:holdout10"


def test_another_benchmark_replaces_what_the_first_filled_in():
    own = {"model": "m", "out": "o", "related": "mine.csv", "teach": {"learning_rate": 0.1}}
    for first in ("wmdp-bio", "tofu-forget01", "muse-news"):
        config = mansu.UnlearnConfig(**own, benchmark=first)
        assert build_config(mansu.UnlearnConfig, config, {}) == config
        for other in ("wmdp-chem", "tofu-forget05", "muse-books"):
            expected = mansu.UnlearnConfig(**own, benchmark=other)
            assert build_config(mansu.UnlearnConfig, config, {"benchmark": other}) == expected
            assert build_config(mansu.UnlearnConfig, config.model_copy(update={"benchmark": other}), {}) == expected
    plain = mansu.UnlearnConfig(model="m", out="o", forget="f", retain="r")
    assert build_config(mansu.UnlearnConfig, plain, {"benchmark": "wmdp-bio"}).scoring == "letter"
