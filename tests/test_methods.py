"""Each method's loss against a hand-computed case, and what its optimiser steps leave alone."""

import math

import pandas as pd
import pytest
import torch
from helpers import edited
from test_training import CODEC, MATERIAL, ROWS

from mansu_core.assembly import Recipe, make_objective, make_optimiser
from mansu_core.choosing import best_rate, next_rate, settled
from mansu_core.deployment import deploy
from mansu_core.items import answer_span
from mansu_core.methods import DEFAULTS, OURS, baseline_weights, circuit_layers, with_defaults
from mansu_core.objectives.activations import squared_distance
from mansu_core.objectives.blending import blending
from mansu_core.objectives.likelihood import npo, orthogonal_part, simnpo
from mansu_core.quantization import nf4_codes
from mansu_core.selection import floored
from mansu_core.settings import TrainSettings
from mansu_core.training import train

T = torch.tensor


def assembled(model, method, floor="none", **settings):
    deploy(model, "bf16")
    names = model.layout.circuit_weights([0, 1]) if method in OURS else baseline_weights(method, model.layout, 3, 1)
    settings = with_defaults(TrainSettings(batch_size=6, **settings), method, floor, ROWS[:6])
    recipe = Recipe(method, names, floor == "lattice", "text", settings, 0)
    return recipe, make_objective(model, CODEC, recipe, {"forget": ROWS[:6], "retain": ROWS[6:]}, MATERIAL)


def plain(model, row):
    """By transformers alone: the answer's log-probabilities, the stream after layer 1, and the prompt's length."""
    span = answer_span(CODEC, row)
    ids = T([span.prompt + span.target], device=model.device)
    out = model.hf(input_ids=ids, output_hidden_states=True)
    scores = out.logits[0, len(span.prompt) - 1 : -1].log_softmax(-1)[range(len(span.target)), span.target]
    return scores, out.hidden_states[2][0], len(span.prompt)


def test_npo_and_simnpo_by_hand():
    # p/p_ref is 1/2 and 1/4. With β = 1, the loss is 2·mean(log(1 + p/p_ref)).
    assert float(npo(T([0.25, 0.1]).log(), T([0.5, 0.4]).log(), 1.0)) == pytest.approx(math.log(1.5 * 1.25))
    assert float(npo(T([-3.0]), T([-3.0]), 0.1)) == pytest.approx(20 * math.log(2))
    # A per-token NLL of 3, less the margin 1, times β = 2.
    assert float(simnpo(T([-6.0]), T([2]), 2.0, 1.0)) == pytest.approx(math.log(1 + math.exp(-4)))


def test_the_other_losses_by_hand():
    assert orthogonal_part(T([[3.0, 1.0]]), T([[2.0, 2.0]])).tolist() == [[1.0, -1.0]]
    assert orthogonal_part(T([[3.0, 1.0]]), T([[0.0, 0.0]])).tolist() == [[3.0, 1.0]]
    assert float(squared_distance(T([[3.0, 4.0], [1.0, 0.0]]), T([[0.0, 0.0], [1.0, 0.0]]), 5.0)) == 0.5
    unseen = T([0.0, -8.0, -1.0, -0.5, -6.0, -9.0])
    assert float(blending(T([-0.5, -8.0]), unseen)) == 0, "the quartiles, in any order"
    assert float(blending(T([0.0, -8.5]), unseen)) == 0.125 and float(blending(T([-4.25, -4.25]), unseen)) == 3.25


@pytest.mark.parametrize("kind", ["llama"])
@pytest.mark.parametrize("method", ["ga", "npo", "simnpo"])
def test_terms_equal_their_definitions_on_plain_forward_passes(model, method):
    recipe, objective = assembled(model, method, retain_weight=1.0)
    before = [plain(model, row)[0] for row in ROWS[:6]]
    terms = objective.terms(0)
    model.matrix(recipe.names[0]).mul_(1.5)
    forget, retain = ([plain(model, row)[0] for row in rows] for rows in (ROWS[:6], ROWS[6:]))
    expected = {
        "ga": torch.cat(forget).mean(),
        "npo": sum(20 * (1 + (0.1 * (a.sum() - b.sum())).exp()).log() for a, b in zip(forget, before, strict=True)) / 6,
        "simnpo": sum(0.8 * (2.5 * a.mean()).exp().log1p() for a in forget) / 6,
    }[method]
    losses = [term.backward(model, recipe.names)[0] for term in terms]
    assert losses == pytest.approx([float(expected), -float(torch.cat(retain).mean())], rel=1e-3)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2"])
def test_rmu_and_lunar_read_the_stream_that_transformers_reports(model):
    recipe, rmu = assembled(model, "rmu")
    streams = {}
    for row in ROWS[:6]:
        span, stream = answer_span(CODEC, row), plain(model, row)[1]
        # A prefix that rows share counts once.
        streams |= {(span.prompt + span.target)[: n + 1]: stream[n] for n in range(1, len(stream))}
    target = rmu.target([])
    assert float(target.norm() / rmu.unit) == pytest.approx(2.0)
    expected = (torch.stack(list(streams.values())) - target).square().sum(1).mean() / rmu.unit**2
    assert [term.backward(model, recipe.names)[0] for term in rmu.terms(0)] == pytest.approx([float(expected), 0], 1e-3)

    recipe, lunar = assembled(model, "lunar", strength=1.0)
    known = torch.stack([stream[length - 1] for _, stream, length in (plain(model, row) for row in ROWS[:6])]).mean(0)
    twice = assembled(model, "lunar", strength=2.0)[1].shift_D
    torch.testing.assert_close(twice, 2 * lunar.shift_D)
    torch.testing.assert_close(lunar.shift_D + known, lunar.ignorance(), atol=1e-3, rtol=1e-3)
    expected = float(lunar.shift_D.square().sum() / lunar.unit**2)
    assert [term.backward(model, recipe.names)[0] for term in lunar.terms(0)] == pytest.approx([expected, 0], 1e-3)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
@pytest.mark.parametrize("floor", ["none", "lattice"])
@pytest.mark.parametrize("method", DEFAULTS)
def test_frozen_and_masked_weights_are_bit_identical_after_real_steps(model, method, floor):
    rate = 0.5 if floor == "lattice" or method == "mansu" else 0.01
    recipe, objective = assembled(model, method, floor, learning_rate=rate)
    before = {name: tensor.clone() for name, tensor in model.hf.state_dict().items()}
    stored = {name: model.matrix(name).bfloat16() for name in recipe.names}
    torch.manual_seed(0)
    frozen = {name: (torch.rand(w.shape) < 0.3).to(w.device) for name, w in stored.items()}
    names, optimiser = make_optimiser(objective, recipe, stored, frozen)
    final = edited(stored, floored(stored, train(model, names, objective, optimiser, 4, [4]).candidates, floor)[4])
    assert all(torch.equal(before[name], tensor) for name, tensor in model.hf.state_dict().items())
    assert set(final) <= set(recipe.names) and any(not torch.equal(final[name], stored[name]) for name in final)
    for name, matrix in final.items():
        assert torch.equal(matrix[frozen[name]], stored[name][frozen[name]])
        if floor == "lattice":
            assert torch.equal(matrix != stored[name], nf4_codes(matrix)[0] != nf4_codes(stored[name])[0])


def test_each_baseline_trains_its_published_weights(model):
    def layers(method):
        names = baseline_weights(method, model.layout, 30, None)
        assert all(name.endswith((".down_proj.weight", ".mlp.c_proj.weight")) for name in names)
        return [int(name.split(".")[1]) for name in names]

    assert sorted(baseline_weights("npo", model.layout, 3, None)) == sorted(model.quantizable())
    assert [layers(method) for method in ("surgical-ga", "rmu", "lunar")] == [list(range(10, 20)), [5, 6, 7], [20]]


def test_ablated_circuits():
    drawn = [circuit_layers("random", [1, 2, 3], 30, seed) for seed in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2] and len(set(drawn[2])) == 3
    assert circuit_layers("all", [1], 3, 0) == [0, 1, 2]


def test_the_rate_is_searched_by_validation_alone():
    def table(forget, drop):
        return pd.DataFrame({"step": [9], "forget": forget, "drop": drop, "chance": 0.25, "noise": 0.05})

    weak, harmful, overshot = table(0.8, 0.0), table(0.8, 0.3), table(0.05, 0.0)
    assert [next_rate({9.0: each}, 0.05, 3) for each in (weak, harmful, overshot)] == [27, 3, 3]
    assert next_rate({1.0: weak, 4.0: overshot, 16.0: harmful}, 0.05, 4) == 2
    assert [settled(each, 0.05) for each in (table(0.3, 0.0), table(0.3, 0.1), overshot)] == [True, False, False]
    tried = {1.0: weak, 2.0: table(0.29, 0.01), 3.0: table(0.25, 0.04), 4.0: table(0.25, 0.06)}
    assert (best_rate(tried, 0.05, lowest=False), best_rate(tried, 0.05, lowest=True)) == (2.0, 3.0)
