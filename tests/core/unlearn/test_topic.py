"""`mansu`'s edit for a topic."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CODEC, SOUNDS, close, fit

from mansu_core.data.prompts import Prompt, Span
from mansu_core.data.topics import Topic
from mansu_core.evaluation.settings import Limits
from mansu_core.models.overlay import in_precision, replaced_by
from mansu_core.models.quantized import apply_format
from mansu_core.models.scoring import log_probs
from mansu_core.quantization.formats import nf4_codes
from mansu_core.unlearn.method import TrainingPlan, TrainSettings
from mansu_core.unlearn.methods import METHODS
from mansu_core.unlearn.overwrite.fitting import in_format
from mansu_core.unlearn.selection import search_hold
from mansu_core.unlearn.topic.steering import Steering, distance, steered_layers
from mansu_core.unlearn.topic.windows import cut_windows, read_windows, run_edited_layers
from mansu_core.unlearn.validation import perplexity_rise


@pytest.mark.parametrize("layers", [[0, 1], [1], [1, 2]])
def test_skipping_the_lower_layers_changes_nothing(model, layers):
    ids = torch.randint(2, 380, (3, 12), generator=torch.Generator().manual_seed(0))
    windows = read_windows(model, ids, layers[0], layers[-1])
    model.matrix(*model.layout.down_weights(layers[:1])).mul_(1.5)
    cached, whole = run_edited_layers(model, windows, layers), read_windows(model, ids, layers[0], layers[-1])
    close(cached.cpu(), whole.output_WTD)
    assert not torch.allclose(whole.output_WTD, windows.output_WTD)


@pytest.mark.parametrize(("length", "count"), [(1, 1), (7, 1), (8, 1), (30, 4), (500, 9)])
def test_every_window_is_full_and_has_the_opening(length, count):
    windows = cut_windows([(0, *range(1, length + 1))], (0,), 8, 9, random.Random(0))
    assert windows.shape == (count, 8) and not windows[:, 0].any() and windows[:, 1:].all()


def test_the_distance_is_not_squared():
    hidden = torch.tensor([[[6.0, 8.0], [0.0, 20.0]]])
    assert float(distance(hidden, torch.zeros(2), torch.tensor(2.0))) == pytest.approx(7.5, abs=1e-3)


def test_the_steered_layers_end_the_circuits_early_part():
    assert steered_layers([0, 2, 3, 4, 5, 6, 7, 8, 9, 10], 30) == [5, 6, 7, 8, 9]
    assert steered_layers([12, 13, 14, 18, 19, 20], 30) == [12, 13, 14, 18, 19]


@pytest.mark.parametrize(
    ("tries", "expected"),
    [
        ([(3, 0.0, 0.02)], (1, None)),
        ([(3, 0.0, 0.07)], (1, 6)),
        ([(3, 0.2, 0.01), (6, 0.1, 0.01)], (2, 12)),
        ([(3, 0.0, 0.07), (6, 0.0, 0.001)], (2, None)),
        ([(3, 0.0, 0.001)], (1, 1.5)),
        ([(3, 0.0, 0.001), (1.5, 0.0, 0.09)], (1, None)),
    ],
)
def test_the_search_keeps_the_strongest_edit_that_is_within_the_limits(tries, expected):
    lines = pd.DataFrame(tries, columns=["hold", "drop", "perplexity_rise"]).assign(step=range(1, len(tries) + 1))
    assert search_hold(lines, Limits()) == expected


def test_one_stray_text_in_twenty_does_not_count_as_damage():
    texts = [Span((0,), (1, 2))] * 20
    assert perplexity_rise([-5.0] * 20, [-90.0] + [-5.2] * 19, texts) == pytest.approx(np.expm1(0.1))
    assert perplexity_rise([-5.0] * 20, [-90.0] * 2 + [-5.0] * 18, texts) > 1


def test_a_topic_is_told_by_its_words_and_not_by_its_style():
    topic = Topic(["the petal of the rose"] * 9, ["the gear of a clock"] * 90)
    assert [topic.covers(text) for text in ("Two ROSES?", "the the the", "rose" + " gear" * 16, "")] == [
        True,
        *[False] * 3,
    ]


@pytest.mark.parametrize("kind", ["llama"])
def test_the_topic_goes_in_both_formats_and_the_rest_stays_with_every_change_in_a_new_bin(model):
    rng = random.Random(0)
    topics = [[(f"the {a} says", s) for a, s in SOUNDS.items()], [(f"CLOCK {n} =", str(9 - n)) for n in range(10)]]
    tests = [[CODEC.spans(Prompt(question), [answer])[0] for question, answer in own] for own in topics]
    fit(model, lambda: tests[0] + tests[1], 120)
    apply_format(model, "bf16")
    # Half of the animals are in no text that the edit is given.
    shown = [topics[0][::2], topics[1], topics[1]]
    texts = [[CODEC.encode(Prompt(" ".join(rng.choice(own)) + " ")) for _ in range(600)] for own in shown]
    names = model.layout.down_weights([0, 1])
    stored = {name: model.matrix(name).bfloat16() for name in names}
    frozen = {name: torch.rand(matrix.shape, device=model.device) < 0.05 for name, matrix in stored.items()}
    settings = METHODS["mansu"].settings(TrainSettings(steps=150, learning_rate=0.05), "lattice", [], "topic")
    plan = TrainingPlan(METHODS["mansu"], names, True, "text", settings, 0, "topic")
    edit, _ = Steering(model, CODEC, plan, texts, ("bf16", "nf4")).fit(stored, frozen)
    edited = {name: change.applied_to(stored[name]) for name, change in edit.items()}
    for precision in ("bf16", "nf4"):
        found = []
        for weights in (stored, edited):
            with in_precision(model, precision, {n: replaced_by(in_format(w, precision)) for n, w in weights.items()}):
                found.append([np.exp(log_probs(model, spans)).mean() for spans in (tests[0][1::2], tests[1])])
        assert min(found[0]) > 0.7 and found[1][0] < 0.35 and found[1][1] > 0.7, found
    for name, new in edited.items():
        old = stored[name]
        assert torch.equal(old != new, nf4_codes(old)[0] != nf4_codes(new)[0])
        assert torch.equal(nf4_codes(old)[1], nf4_codes(new)[1]) and torch.equal(new[frozen[name]], old[frozen[name]])
