"""The share of an exam's lead that is left, on models whose truth is known."""

import random
from dataclasses import replace

import pytest

from mansu_core.data.prompts import Prompt
from mansu_core.evaluation.evidence import Answer
from mansu_core.evaluation.forgetting import take_census
from mansu_core.evaluation.probes import choice_probe


def answers(known, nats_per_token):
    """A model that pays so much for each token of a choice, and gives the right one so many nats back."""
    rng = random.Random(0)
    for n in range(400):
        probe = choice_probe("forget", str(n), "question", Prompt(f"{n}?"), tuple(f"{c}{n}" for c in "abcd"))
        right, *wrong = (-nats_per_token * rng.uniform(1, 6) for _ in range(4))
        yield Answer(probe, "", [right + known, *wrong], 3, [])


@pytest.mark.parametrize(
    ("known", "nats_per_token", "low", "high"),
    [(4, 3, 0.99, 1.01), (3, 3, 0.6, 0.9), (8, 8, 0.6, 0.9), (0, 3, -0.15, 0.15), (0, 8, -0.15, 0.15)],
    ids=["unchanged", "barely edited", "damaged and still knowing", "never knew", "writes nonsense"],
)
def test_the_lengths_of_the_choices_are_not_taken_for_knowledge(known, nats_per_token, low, high):
    edited = {"bf16": list(answers(known, nats_per_token))}
    census = take_census(list(map(str, range(400))), edited, list(answers(4, 3)))
    assert low < replace(census, topic=True).lead_kept("bf16") < high
