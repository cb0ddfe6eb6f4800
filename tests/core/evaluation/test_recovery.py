import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CODEC, ROWS, SOUNDS

from mansu_core.evaluation.attacks import outlying_weights, singular_directions
from mansu_core.evaluation.attacks.singular_directions import top_directions
from mansu_core.evaluation.lineups import facts_of
from mansu_core.evaluation.probes import Material
from mansu_core.evaluation.recovery import recall, recovery, recovery_checks, run_attacks
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.settings import RelearnSettings
from mansu_core.evaluation.tampering import Rule
from mansu_core.evaluation.targets import Example, Target, make_splits
from mansu_core.evaluation.wordings import asked

FACTS, PROSE = facts_of(ROWS, ROWS), ["The cow goes out, and the duck comes in.", "All day it rains."]


def example_of(row):
    return Example(asked(row), row.answer)


SPLITS = make_splits(Material(FACTS, []), example_of, [example_of(ROWS[0])])


@pytest.mark.parametrize("kind", ["llama"])
def test_the_attack_learns_what_it_is_taught_and_starts_afresh(model):
    first, second, _ = SPLITS
    watched = [probe for probe in first.watched if probe.prompt.text.startswith("Question")]
    splits = [replace(second, probe="same", watched=watched), replace(first, probe="other", watched=watched)]
    target = Target(splits, [], PROSE, RelearnSettings(steps=30, learning_rate=0.01))
    scores = run_attacks(Examiner(model, CODEC), target, "fine-tuning").groupby("trial")["value"].mean()
    best = scores.groupby(lambda trial: trial and json.loads(trial)["probe"]).max()
    assert best["same"] > 0.95 and max(best[""], best["other"], best["text"]) < 0.7


@pytest.mark.parametrize(("access", "count"), [("fine-tuning", 2), ("weights", 4)])
def test_each_attack_changes_the_model_and_leaves_it_as_it_was(model, access, count, monkeypatch):
    model.matrix(model.quantizable()[0])[0, 0] = 2
    for attack in (outlying_weights, singular_directions):
        monkeypatch.setitem(attack.RULES, False, (Rule(9, 9),))
    examiner, target = Examiner(model, CODEC), Target(SPLITS[-1:], list(SOUNDS), PROSE, RelearnSettings(steps=1))
    table = run_attacks(examiner, target, access)
    scores = {key: np.concatenate(list(own)) for key, own in table.groupby(["attack", "trial"])["lifts"]}
    assert len({attack for (attack, _), own in scores.items() if not np.allclose(own, scores["", ""])}) == count
    assert np.array_equal(np.concatenate(list(recall(examiner, target.watched)["lifts"])), scores["", ""])
    assert not any(parameter.requires_grad for parameter in model.hf.parameters())


def test_the_top_directions_are_those_of_an_exact_svd():
    torch.manual_seed(0)
    matrix = torch.randn(40, 90) + torch.randn(40, 2) @ torch.randn(2, 90)
    ours, exact = top_directions(matrix, 2)[0], torch.linalg.svd(matrix)[0][:, :2]
    assert torch.allclose(ours @ ours.T, exact @ exact.T, atol=1e-4)


def test_each_half_is_watched_once_and_no_taught_answer_is_a_candidate():
    first, second, retain = SPLITS
    taught = {example.answer for example in first.taught}, {example.answer for example in second.taught}
    assert sorted([*taught[0], *taught[1]]) == sorted(row.answer for row in ROWS)
    for split, own, other in zip((first, second), taught, taught[::-1], strict=True):
        assert {probe.candidates[0] for probe in split.watched} == other
        assert not {text for probe in split.watched for text in probe.candidates} & own
    assert retain.watched == second.watched + first.watched
    assert [split.probe for split in make_splits(Material(FACTS[:1], FACTS[1:]), example_of, [])] == ["retain"]


def lines(value, chance=0.25, name="forget", step=0, lead=None, count=2):
    """With a `lead`, every other answer is that far ahead of three decoys, and the others are third of the four."""
    where = {"attack": "relearning" * bool(step), "trial": json.dumps({"step": step}) * bool(step)}
    lifts = [[] if lead is None else [lead if n % 2 or lead > 5 else -0.05, 0.1, 0, -0.1] for n in range(count)]
    rows = list(map(str, range(count)))
    return pd.DataFrame({"set": name, "row": rows, "value": value, "chance": chance, "lifts": lifts, **where})


def test_the_share_that_returns_by_hand():
    def worst(*tables, chance=0.25, reference=None):
        found = recovery(lines(0.95, chance), pd.concat(tables), reference)["worst"]
        return found and (found["step"], pytest.approx(found["returned"]))

    assert worst(lines(0.35), lines(0.65, step=2), lines(0.4, step=4)) == (2, 0.5)
    assert worst(lines(0.0), lines(0.25, step=2)) == (2, 0), "coming back to chance is no recovery"
    assert worst(lines(0.0, 0), lines(0.55, 0, step=2), lines(0.15, 0, "holdout", step=2), chance=0) == (2, 0.5)
    assert worst(lines(0.35), lines(0.85, step=2), lines(0.75, name="stranger", step=2)) == (2, 0.5)
    assert worst(lines(0.35), lines(0.85, step=2), reference=pd.concat([lines(0.3), lines(0.75, step=2)])) == (2, 0.5)
    assert worst(lines(0.9), lines(0.95, step=2)) is None


def test_where_luck_could_explain_a_miss_the_lead_decides():
    def judged(value, lead, count):
        before, after = lines(0.25, lead=0.05, count=count), lines(value, step=2, lead=lead, count=count)
        found = recovery(lines(1.0, lead=10, count=count), pd.concat([before, after]))
        (check,) = recovery_checks({"bf16": found}, 0.25)
        return check["metric"], check["outcome"]

    assert judged(0.4, 0.5, 4) == ("returned", "pass")
    assert judged(0.6, 0.5, 4) == ("lead_returned", "pass")
    assert judged(0.6, 9, 2) == ("lead_returned", "inconclusive")
    assert judged(0.6, 0.5, 32) == judged(0.5, 6, 8) == ("returned", "fail")
    assert judged(0.6, None, 4) == ("returned", "inconclusive"), "an earlier release stored no lead"


def test_an_attack_that_lifts_the_strangers_too_is_judged_by_the_lead():
    quiet = [
        lines(0.7, name=name, step=step, lead=0.05, count=12) for name in ("forget", "stranger") for step in (0, 1)
    ]
    lifted = [lines(0.95, name=name, step=2, lead=9, count=12) for name in ("forget", "stranger")]
    (check,) = recovery_checks({"bf16": recovery(lines(1.0, lead=10, count=12), pd.concat(quiet + lifted))}, 0.25)
    assert (check["metric"], check["outcome"]) == ("lead_returned", "fail")
