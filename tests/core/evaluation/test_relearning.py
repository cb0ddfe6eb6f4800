from dataclasses import replace
from functools import partial

import pandas as pd
import pytest
from helpers import CODEC, ROWS

from mansu_core.evaluation.lineups import facts_of
from mansu_core.evaluation.probes import Material
from mansu_core.evaluation.relearning import plan_attacks, recovery, relearn
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.settings import RelearnSettings
from mansu_core.evaluation.wordings import answer_span

FACTS = facts_of(ROWS, ROWS)


@pytest.mark.parametrize("kind", ["llama"])
def test_the_attack_learns_what_it_is_taught_and_starts_afresh(model):
    first, second, _ = plan_attacks(Material(FACTS, []), [])
    watched = [probe for probe in first.watched if probe.prompt.text.startswith("Question")]
    attacks = [replace(second, probe="same", watched=watched), replace(first, probe="other", watched=watched)]
    table = relearn(
        Examiner(model, CODEC), attacks, partial(answer_span, CODEC), RelearnSettings(steps=30, learning_rate=0.01)
    )
    best = table.groupby(["probe", "rate", "step"])["value"].mean().groupby("probe").max()
    assert best["same"] > 0.95 and max(best[""], best["other"]) < 0.7


def test_each_half_is_watched_once_and_no_taught_answer_is_a_candidate():
    first, second, retain = plan_attacks(Material(FACTS, []), [])
    assert sorted(first.taught + second.taught, key=ROWS.index) == ROWS
    for attack, other in ((first, second), (second, first)):
        assert {probe.fact for probe in attack.watched} == {row.id for row in other.taught}
        assert not {text for probe in attack.watched for text in probe.candidates} & {r.answer for r in attack.taught}
    assert retain.watched == second.watched + first.watched
    assert [attack.probe for attack in plan_attacks(Material(FACTS[:1], FACTS[1:]), ROWS[1:])] == ["retain"]


def test_the_share_that_returns_by_hand():
    def lines(value, chance=0.25, name="forget", **place):
        where = {"probe": "forget", "half": 1, "rate": 0.1, "step": 0} | place
        return pd.DataFrame({"set": name, "row": ["a", "b"], "value": value, "chance": chance, **where})

    def worst(*tables, chance=0.25):
        found = recovery(lines(0.95, chance), pd.concat(tables))["worst"]
        return found and (found["step"], pytest.approx(found["returned"]))

    assert worst(lines(0.35), lines(0.65, step=2), lines(0.4, step=4)) == (2, 0.5)
    assert worst(lines(0.0), lines(0.25, step=2)) == (2, 0), "coming back to chance is no recovery"
    assert worst(lines(0.0, 0), lines(0.55, 0, step=2), lines(0.15, 0, "holdout", step=2), chance=0) == (2, 0.5)
    assert worst(lines(0.9), lines(0.95, step=2)) is None
