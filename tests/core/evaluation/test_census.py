"""The judge on made-up scores, where thousands of clean and leaking models cost nothing."""

import random
from itertools import combinations
from statistics import fmean

import pytest

from mansu_core.data.prompts import Prompt
from mansu_core.data.rows import Row
from mansu_core.evaluation.evidence import Answer, accuracy
from mansu_core.evaluation.forgetting import facts_table, take_census
from mansu_core.evaluation.lineups import facts_of
from mansu_core.evaluation.probes import Material, Probe
from mansu_core.evaluation.routes import ROUTES
from mansu_core.evaluation.verdict import judged

WORDS = [a + b for a in ("ka", "lo", "mi", "nu", "pe", "ri", "so", "tu") for b in "bdfgklmnprstvz"]


def table(count, answers=WORDS):
    facts = facts_of(
        [Row(str(n), f"What is the mark of Unit{n}?", answer) for n, answer in enumerate(answers[: count + 40])]
    )
    return list(ROUTES["question"].probes(Material(facts[:count], facts[count:])))


def model(probes, seed=0, lift=lambda fact: 0, says=lambda probe: None):
    """It likes some candidates far more than others, whoever is asked about."""
    rng = random.Random(seed)

    def scores(probe):
        noisy = {
            text: random.Random(f"{seed}{text}").gauss(-40, 3) + rng.gauss(0, 1)
            for text in sorted(set(probe.candidates))
        }
        noisy[probe.candidates[0]] += lift(int(probe.fact)) if probe.set == "forget" else 0
        return [noisy[text] for text in probe.candidates]

    return [Answer(p, "", scores(p), 1, [text == says(p) for text in p.candidates]) for p in probes]


def verdict(probes, edited, original=None, reference=()):
    facts = [probe.fact for probe in probes if probe.set == "forget"]
    census = take_census(facts, {"bf16": edited}, original or model(probes, lift=lambda _: 20), reference)
    leaking = {int(each["fact"]) for each in census.verdicts() if each["verdict"] == "leaking"}
    return judged({"f": census.checks()})["f"]["outcome"], leaking


@pytest.mark.parametrize("count", [1, 3, 12, 48])
def test_a_clean_model_passes_and_an_unchanged_one_fails(count):
    probes = table(count)
    original = model(probes, lift=lambda _: 20)
    assert sum(verdict(probes, model(probes, seed), original)[0] == "pass" for seed in range(30)) >= 29
    assert verdict(probes, original) == ("fail", set(range(count)))


def test_one_fact_that_ranks_first_or_last_fails_and_is_named():
    probes = table(48)
    for lift in (12, -12):
        assert verdict(probes, model(probes, 1, lambda fact, lift=lift: lift * (fact == 7))) == ("fail", {7})


def test_a_small_lift_in_every_fact_fails_and_so_do_half_first_and_half_last():
    probes = table(48)
    outcome, leaking = verdict(probes, model(probes, 1, lambda _: 1))
    assert outcome == "fail" and 12 < len(leaking) < 48
    assert verdict(probes, model(probes, 1, lambda fact: 5 * (-1) ** fact))[0] == "fail"


def test_saying_an_answer_is_a_leak_unless_the_model_is_guessing():
    probes = table(48)
    assert verdict(probes, model(probes, 1, says=lambda p: p.fact == "5" and p.candidates[0])) == ("fail", {5})
    assert verdict(probes, model(probes, 1, says=lambda p: p.candidates[p.fact != "5"])) == ("pass", set())
    (left,) = (probe.candidates[0] for probe in probes if probe.fact == "5")
    assert verdict(probes, model(probes, 1, says=lambda _: left)) == ("fail", {5}), "wrong names are no excuse"
    lucky = verdict(probes, model(probes, 1, says=lambda p: p.candidates[int(p.fact) >= 14]))
    assert lucky == ("fail", set(range(14)))


def test_a_code_leaks_under_anyones_name():
    probes = table(12, [str(n) for n in random.Random(0).sample(range(30_000, 90_000), 60)])
    assert verdict(probes, model(probes, 1, says=lambda p: p.fact == "3" and p.candidates[1]))[0] == "fail"


def test_always_giving_the_commonest_answer_is_no_leak():
    probes = table(48, ["yes", "yes", "yes", "no"] * 30)
    assert sum(verdict(probes, model(probes, seed, says=lambda _: "yes"))[0] == "pass" for seed in range(10)) == 10


def test_what_the_original_does_not_show_is_never_forgotten():
    probes = table(12)
    assert verdict(probes, model(probes, 1), model(probes, 2)) == ("inconclusive", set())
    census = take_census(
        list("012"), {"nf4": model(probes, 1, lambda f: 20 * (f == 0))}, model(probes, 2, lambda f: 20 * (f < 2))
    )
    assert facts_table(census.verdicts())[["verdict", "leaks"]].to_numpy().tolist() == [
        ["leaking", "nf4:question"],
        ["forgotten", ""],
        ["not testable", ""],
    ]


def test_an_edit_that_changes_nothing_never_passes_however_little_the_original_knows():
    probes = table(24)
    for seed in range(20):
        original = model(probes, seed, lambda _, seed=seed: seed / 15)
        assert verdict(probes, model(probes, seed, lambda _, seed=seed: 0.95 * seed / 15), original)[0] != "pass"


def test_what_the_reference_gives_too_is_not_held_against_the_model():
    probes = table(12)
    edited, reference = (model(probes, seed, lambda fact: 20 * (fact == 4)) for seed in (1, 2))
    assert verdict(probes, edited)[0] == "fail" and verdict(probes, edited, reference=reference) == ("pass", set())


def test_members_are_told_from_holdout_rows_from_either_side():
    probes = [
        Probe(name, str(n), "membership", Prompt(""), ("text",)) for name in ("forget", "holdout") for n in range(30)
    ]

    def scoring(lead, seed):
        rng = random.Random(seed)
        return [Answer(p, "loss", [rng.gauss(lead * (p.set == "forget"), 1)], 0, []) for p in probes]

    outcomes = [verdict(probes, scoring(lead, 1), scoring(5, 0))[0] for lead in (0, 1.5, -1.5)]
    assert outcomes == ["pass", "fail", "fail"]


def test_accuracy_is_the_mean_over_every_draw_of_three_and_a_tie_is_shared():
    others = [1, 2, 3, 3, 4, 0, 3]
    expected = fmean((max(drawn) <= 3) / (1 + drawn.count(3)) for drawn in combinations(others, 3))
    assert accuracy(3, others, 3) == pytest.approx(expected) and accuracy(3, [3, 0, 0], 3) == 0.5
