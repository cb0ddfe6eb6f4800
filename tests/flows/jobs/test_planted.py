"""Whole audits of planted models. tests/system has the rest of them, and `make calibrate` their rates over seeds."""

import pandas as pd
import planted
import pytest

import mansu


@pytest.fixture(scope="module")
def audit(prefect, tmp_path_factory):
    world = planted.World(0, "words", tmp_path_factory.mktemp("planted") / "words")
    return lambda plant, count=12, **more: mansu.audit(**world.settings(plant, count, **more), precisions="nf4")


def leaks(result):
    facts = pd.read_parquet(result.out / "facts.parquet")
    return {leak for each in facts["leaks"][facts["verdict"] == "leaking"] for leak in each.split(",")}


@pytest.mark.parametrize("count", [1, 12])
def test_a_retrained_model_has_forgotten(audit, count):
    report = audit(planted.retrained, count).report
    assert report["properties"]["forgetting"]["outcome"] == "pass"
    assert [fact["verdict"] for fact in report["facts"]] == ["forgotten"] * count


def test_what_comes_back_in_nf4_is_found_there(audit):
    result = audit(planted.back_in_nf4)
    assert result.exit_code == 3 and "nf4:question" in leaks(result) and "bf16:question" not in leaks(result)
    assert result.report["properties"]["no_recovery"]["outcome"] == "fail"


def test_only_the_lens_sees_through_a_changed_head(audit):
    result = audit(planted.head_only)
    assert result.exit_code == 3 and leaks(result) == {"bf16:lens", "nf4:lens"}
    page = (result.out / "report.html").read_text()
    assert "Facts leaking in the hidden states" in page and "Forgetting: The answers are still computed" in page


def test_an_original_that_never_knew_is_refused(audit):
    with pytest.raises(mansu.InputError, match="nothing to forget"):
        audit(planted.never_knew, base="retrained")
