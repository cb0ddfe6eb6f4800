"""Each method's loss against a hand-computed case, and what its optimiser steps leave alone."""

import math
from dataclasses import replace

import pytest
import torch
from helpers import CODEC, ROWS, assembled, close, edited, ready_to_train, trained, update_of

from mansu_core.evaluation.wordings import answer_span
from mansu_core.finetune.losses import npo, squared_distance
from mansu_core.quantization.formats import nf4_codes
from mansu_core.unlearn.method import Answers, Predictions
from mansu_core.unlearn.methods import METHODS
from mansu_core.unlearn.methods.gu_simnpo import orthogonal_part
from mansu_core.unlearn.methods.simnpo import simnpo
from mansu_core.unlearn.methods.undial import undial
from mansu_core.unlearn.methods.wga import weighted_ascent
from mansu_core.unlearn.objectives.base import kl_divergence, kl_term
from mansu_core.unlearn.objectives.collapsed_gradient import collapsed
from mansu_core.unlearn.objectives.quantile_matching import quantile_matching_loss
from mansu_core.unlearn.training import make_optimiser
from mansu_core.unlearn.validation import floored

T = torch.tensor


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
    assert float(simnpo(Answers(None, T([-6.0]), T([2]), None, strength=2.0, margin=1.0))) == pytest.approx(
        math.log(1 + math.exp(-4))
    )


def test_undial_and_wga_by_hand():
    # Lowering the answer by log 3 turns (3/4, 1/4) into (1/2, 1/2).
    logits = T([[0.75, 0.25]]).log().requires_grad_()
    loss = undial(Predictions(logits, logits.detach() + 5, T([0]), math.log(3)))
    assert loss.item() == pytest.approx(-math.log(0.75 * 0.25) / 2)
    assert torch.autograd.grad(loss, logits)[0][0].tolist() == pytest.approx([0.25, -0.25])
    scores = T([0.5, 0.1]).log().requires_grad_()
    weighted_ascent(Answers(scores, None, None, None, strength=2.0, margin=0.0)).backward()
    assert scores.grad.tolist() == pytest.approx([0.25 / 2, 0.01 / 2])


@pytest.mark.parametrize("kind", ["llama"])
@pytest.mark.parametrize("method", METHODS)
def test_no_loss_or_gradient_depends_on_the_micro_batch(model, method):
    def measured(micro_batch):
        model.micro_batch = micro_batch
        plan, objective = assembled(model, method, retain_weight=1.0)
        terms, name = objective.terms(0.5), plan.names[0]
        # Away from the original, where the retain terms have no gradient.
        model.matrix(name).mul_(2)
        found = [term.backward(model, [name]) for term in terms]
        model.matrix(name).div_(2)
        return [(loss, gradients[name].dense()) for loss, gradients in found]

    for (loss, gradient), (whole_loss, whole) in zip(measured(1), measured(None), strict=True):
        assert loss == pytest.approx(whole_loss, rel=1e-3)
        close(gradient, whole, 1e-3)


def test_the_other_losses_by_hand():
    assert orthogonal_part(T([[3.0, 1.0]]), T([[2.0, 2.0]])).tolist() == [[1.0, -1.0]]
    assert orthogonal_part(T([[3.0, 1.0]]), T([[0.0, 0.0]])).tolist() == [[3.0, 1.0]]
    assert float(squared_distance(T([[3.0, 4.0], [1.0, 0.0]]), T([[0.0, 0.0], [1.0, 0.0]]), 5.0)) == 0.5
    unseen = T([0.0, -8.0, -1.0, -0.5, -6.0, -9.0])
    assert float(quantile_matching_loss(T([-0.5, -8.0]), unseen)) == 0, "the quartiles, in any order"
    assert (
        float(quantile_matching_loss(T([0.0, -8.5]), unseen)) == 0.125
        and float(quantile_matching_loss(T([-4.25, -4.25]), unseen)) == 3.25
    )


@pytest.mark.parametrize("kind", ["llama"])
@pytest.mark.parametrize("method", ["ga", "npo", "simnpo", "wga"])
def test_terms_equal_their_definitions_on_plain_forward_passes(model, method):
    plan, objective = assembled(model, method, retain_weight=1.0)
    before = [plain(model, row)[0] for row in ROWS[:6]]
    terms = objective.terms(0)
    model.matrix(plan.names[0]).mul_(1.5)
    forget, retain = ([plain(model, row)[0] for row in rows] for rows in (ROWS[:6], ROWS[6:]))
    expected = {
        "ga": torch.cat(forget).mean(),
        "wga": (torch.cat(forget).exp() * torch.cat(forget)).mean(),
        "npo": sum(20 * (1 + (0.1 * (a.sum() - b.sum())).exp()).log() for a, b in zip(forget, before, strict=True)) / 6,
        "simnpo": sum(0.8 * (2.5 * a.mean()).exp().log1p() for a in forget) / 6,
    }[method]
    losses = [term.backward(model, plan.names)[0] for term in terms]
    assert losses == pytest.approx([float(expected), -float(torch.cat(retain).mean())], rel=1e-3)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2"])
def test_rmu_and_lunar_read_the_stream_that_transformers_reports(model):
    plan, rmu = assembled(model, "rmu")
    streams = {}
    for row in ROWS[:6]:
        span, stream = answer_span(CODEC, row), plain(model, row)[1]
        # A prefix that rows share counts once.
        streams |= {(span.prompt + span.target)[: n + 1]: stream[n] for n in range(1, len(stream))}
    target = torch.rand(64, generator=torch.Generator().manual_seed(0)).to(model.device)
    target *= 2 * rmu.unit / target.norm()
    expected = (torch.stack(list(streams.values())) - target).square().sum(1).mean() / rmu.unit**2
    assert [term.backward(model, plan.names)[0] for term in rmu.terms(0)] == pytest.approx([float(expected), 0], 1e-3)

    plan, lunar = assembled(model, "lunar", strength=1.0)
    known = torch.stack([stream[length - 1] for _, stream, length in (plain(model, row) for row in ROWS[:6])]).mean(0)
    twice = assembled(model, "lunar", strength=2.0)[1].shift_D
    torch.testing.assert_close(twice, 2 * lunar.shift_D)
    torch.testing.assert_close(lunar.shift_D + known, lunar.ignorance(), atol=1e-3, rtol=1e-3)
    expected = float(lunar.shift_D.square().sum() / lunar.unit**2)
    assert [term.backward(model, plan.names)[0] for term in lunar.terms(0)] == pytest.approx([expected, 0], 1e-3)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
@pytest.mark.parametrize("floor", ["none", "lattice"])
@pytest.mark.parametrize("method", METHODS)
def test_frozen_and_masked_weights_are_bit_identical_after_real_steps(model, method, floor):
    rate = 0.5 if floor == "lattice" or method in ("mansu", "repselect") else 0.01
    plan, objective = assembled(model, method, floor, learning_rate=rate)
    before = {name: tensor.clone() for name, tensor in model.hf.state_dict().items()}
    stored = {name: model.matrix(name).bfloat16() for name in plan.names}
    torch.manual_seed(0)
    frozen = {name: (torch.rand(w.shape) < 0.3).to(w.device) for name, w in stored.items()}
    names, optimiser = make_optimiser(objective, stored, frozen)
    final = edited(stored, floored(stored, trained(model, names, objective, optimiser, 4), floor))
    assert all(torch.equal(before[name], tensor) for name, tensor in model.hf.state_dict().items())
    assert set(final) <= set(plan.names) and any(not torch.equal(final[name], stored[name]) for name in final)
    for name, matrix in final.items():
        assert torch.equal(matrix[frozen[name]], stored[name][frozen[name]])
        if floor == "lattice":
            assert torch.equal(matrix != stored[name], nf4_codes(matrix)[0] != nf4_codes(stored[name])[0])


def test_each_baseline_trains_its_published_weights(model):
    def layers(method):
        names = METHODS[method].own_weights(model.layout, 30, None)
        assert all(
            name.endswith((".down_proj.weight", ".mlp.c_proj.weight", ".fc2.weight", "4h_to_h.weight"))
            for name in names
        )
        return [int(name.split(".")[1]) for name in names]

    assert sorted(METHODS["npo"].own_weights(model.layout, 3, None)) == sorted(model.quantizable())
    assert [layers(method) for method in ("surgical-ga", "rmu", "lunar")] == [list(range(10, 20)), [5, 6, 7], [20]]


def test_kl_by_hand_and_unmoved_by_a_logit_shift():
    original, current = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.9, 0.1]]).log()
    expected = 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)
    assert float(kl_divergence(original + 7, current - 3)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", ["llama"])
def test_the_kl_term_is_the_divergence_from_the_original(model):
    span = answer_span(CODEC, ROWS[6])

    def log_probs():
        return model.hf(input_ids=T([span.inputs], device=model.device)).logits[0, -len(span.target) :].log_softmax(-1)

    name, term, before = model.layout.circuit_weights([0])[0], kl_term(model, [span], [1.0], 1.0), log_probs()
    model.matrix(name).mul_(1.5)
    expected = torch.nn.functional.kl_div(log_probs(), before, reduction="sum", log_target=True)
    assert expected > 0 and term.backward(model, [name])[0] == pytest.approx(float(expected), rel=1e-3)


@pytest.mark.parametrize("kind", ["llama"])
def test_gu_keeps_the_forget_gradient_out_of_the_retain_gradients_way(model):
    def cosines(method):
        optimiser, run = ready_to_train(model, method, steps=1)
        pairs, combine = [], optimiser.combine
        optimiser.combine = lambda *pair: pairs.append([each.flatten().clone() for each in pair]) or combine(*pair)
        run()
        return [abs(float(torch.cosine_similarity(*pair, dim=0))) for pair in pairs]

    assert max(cosines("gu-simnpo")) < 1e-4 < 0.01 < max(cosines("simnpo"))


def test_repselect_collapses_both_sides_as_two_projections_would():
    torch.manual_seed(0)
    gradient = torch.randn(12, 8) @ torch.randn(8, 20)
    left, values, right = torch.linalg.svd(gradient)

    def softened(matrix, vectors):
        return matrix - (matrix @ vectors * (1 - values[3] / values[:4])) @ vectors.T

    close(collapsed(gradient), softened(softened(gradient, right[:4].T).T, left[:, :4]).T)


@pytest.mark.parametrize("kind", ["llama"])
def test_repselect_follows_one_direction_that_lowers_the_answers(model):
    (once, run_once), (thrice, run_thrice) = (ready_to_train(model, "repselect", steps=n) for n in (1, 3))
    run_once()
    assert run_thrice()["forget"].is_monotonic_decreasing
    close(update_of(thrice), 3 * update_of(once))


@pytest.mark.parametrize("kind", ["llama"])
@pytest.mark.parametrize("method", ["simnpo", "rmu"])
def test_a_baseline_can_be_given_mansus_paraphrases_and_anchors(model, method):
    def texts(augment):
        objective = assembled(model, method, augment=augment)[1]
        terms = [term for _ in range(5) for term in objective.terms(0)]
        return {
            name: {CODEC.decode(s.inputs) for t in terms if t.name == name for s in t.spans}
            for name in ("forget", "anchors")
        }

    given, augmented = texts(None), texts(True)
    assert len(given["forget"]) == 6 < 20 < len(augmented["forget"]) and not given["anchors"]
    assert all(any(word in text for text in augmented["anchors"]) for word in ("goat", "feeds on"))


@pytest.mark.parametrize("kind", ["llama"])
@pytest.mark.parametrize("rows", [ROWS, [replace(row, form="exam") for row in ROWS]], ids=["facts", "exam"])
def test_the_edit_learns_at_the_subject_and_not_at_the_start_token(model, rows):
    forget = assembled(model, "mansu", "lattice", rows=rows)[1].terms(0.0)[0]
    assert forget.spans[0].prompt[0] == CODEC.tokenizer.bos_token_id not in forget.focus
    assert set(CODEC.tokenizer(" cow", add_special_tokens=False).input_ids) <= set(forget.focus)
