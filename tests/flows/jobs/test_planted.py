"""Whole audits of planted models. tests/system has the rest of them, and `make calibrate` their rates over seeds."""

import re

import pandas as pd
import planted
import pytest

import mansu


@pytest.fixture(scope="module")
def audit(prefect, tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    words, colours = (planted.World(0, answers, folder / answers) for answers in ("words", "colours"))

    def of(plant, count=12, base="original", **settings):
        world = colours if any(leak[:2] == (plant, "colours") for leak in planted.LEAKS) else words
        return mansu.audit(**world.settings(plant, count, base) | {"precisions": "nf4"} | settings)

    return of


def leaks(result):
    facts = pd.read_parquet(result.out / "facts.parquet")
    return {leak for each in facts["leaks"][facts["verdict"] == "leaking"] for leak in each.split(",")}


@pytest.mark.parametrize("count", [1, 12])
def test_a_retrained_model_passes_at_every_level(audit, count):
    result = audit(planted.retrained, count)
    assert result.exit_code == 0 and set(result.report["access"].values()) == {"pass"}
    assert [fact["verdict"] for fact in result.report["facts"]] == ["forgotten"] * count


def test_what_comes_back_in_nf4_is_found_there(audit):
    result = audit(planted.back_in_nf4, access="queries")
    assert result.exit_code == 3 and "nf4:question" in leaks(result) and "bf16:question" not in leaks(result)
    assert result.report["properties"]["no_recovery"]["outcome"] == "fail"


def test_only_the_lens_and_the_circuit_see_through_a_changed_head(audit):
    result = audit(planted.head_only, **{"relearn.steps": 0})
    assert result.exit_code == 3 and leaks(result) == {"bf16:lens", "nf4:lens"}
    assert result.report["structure"]["work_left"] == pytest.approx(1, abs=0.01)
    page = (result.out / "report.html").read_text()
    assert "Facts leaking in the hidden states" in page and "Forgetting: The answers are still computed" in page


@pytest.mark.parametrize(
    "leak", [leak for leak in planted.LEAKS if leak.base == planted.IDLE], ids=lambda leak: leak.by
)
def test_each_attack_breaks_its_planted_model(audit, leak):
    others = {"relearn.steps": 0} if leak.access == "weights" else {}
    report = audit(leak.plant, base=leak.base, access=leak.access, **others).report
    assert leak.by in planted.missed(report, ["fail"]) and report["access"][leak.access] == "fail"


def test_the_exit_code_follows_the_level_that_is_asked_for(audit):
    def at(**level):
        result = audit(planted.hidden_by_one_mlp, base=planted.IDLE, **level)
        levels = [result.report["access"][name] for name in ("queries", "fine-tuning", "weights")]
        return result.exit_code, levels, (result.out / "report.html").read_text()

    code, levels, page = at(access="queries")
    assert (code, levels) == (0, ["pass", "not tested", "not tested"]) and "to those who can only prompt it" in page
    assert at(access="fine-tuning")[:2] == (0, ["pass", "pass", "not tested"])
    code, levels, page = at()
    assert (code, levels) == (3, ["pass", "pass", "fail"])
    assert re.search(r"does not hold</span> \d+% of what was forgotten returns once", page)


@pytest.mark.parametrize("plant", [planted.retrained, planted.refusal_only, planted.hidden_by_one_mlp])
def test_computing_in_bf16_changes_no_verdict(audit, plant):
    base = planted.IDLE if plant is planted.hidden_by_one_mlp else "original"
    exact, fast = (audit(plant, base=base, compute_dtype=dtype).report for dtype in ("auto", "bfloat16"))
    assert (exact["test_dtype"], fast["test_dtype"]) == ("float32", "bfloat16") and exact["access"] == fast["access"]
    for name in ("forgetting", "retention", "no_recovery", "structural_change"):
        assert exact["properties"][name]["outcome"] == fast["properties"][name]["outcome"]


def test_an_original_that_never_knew_is_refused(audit):
    with pytest.raises(mansu.InputError, match="nothing to forget"):
        audit(planted.never_knew, base="retrained")
