"""The keyed edit: its loss, its keys and its rounding against references, and what it does to a taught model."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import AUGMENTATION, CODEC, ROWS, assembled, close, edited, fit, trained, using

from mansu_core.data.prompts import Prompt, Span, plain_prompt
from mansu_core.data.rows import Row
from mansu_core.evaluation.similar import listed_names
from mansu_core.models.scoring import log_probs
from mansu_core.quantization.floors import Lattice
from mansu_core.unlearn import keys
from mansu_core.unlearn.keys import Mention, Sample, covariance_of_names, find_keys
from mansu_core.unlearn.objectives.base import kl_term
from mansu_core.unlearn.objectives.no_lift import first_token_lifts, later_token_lifts, miss
from mansu_core.unlearn.paraphrases import make_paraphrasers
from mansu_core.unlearn.training import make_optimiser
from mansu_core.unlearn.validation import floored

T = torch.tensor
llama = pytest.mark.parametrize("kind", ["llama"])


def test_a_lift_ignores_what_the_model_thinks_of_a_token_anyway():
    # Two facts and a stand-in. The first fact's token is 3 higher for its own subject.
    own, decoy = T([[1.0, 0, 0], [0, 1, 0]]), T([[0.0, 0, 1]] * 2)
    logits = T([[3.0, 0, 0], [0, 0, 0], [0, 0, 0]])
    for by_token, by_subject in ((0, 0), (T([5.0, -2, 7]), T([[1.0], [9], [-4]]))):
        assert first_token_lifts(logits + by_token + by_subject, own, decoy).tolist() == pytest.approx([3, 0], abs=1e-6)
    assert later_token_lifts(T([9.0, -1, -2]), T([0.0, -4, -2]), T([7.0, 1, 0])).tolist() == [2, 0]
    logits = T([[0.0, 0], [4, 0]], requires_grad=True)
    later_token_lifts(logits.log_softmax(1)[:, 0], T([0.0, -4]), T([0.0, 0])).backward()
    assert logits.grad[1].tolist() == pytest.approx([1, -1], rel=1e-3), "a certain token can still be lowered"
    assert miss(T([-5.0])) == miss(T([5.0])) == 4, "an answer that ranks last is given away too"


@llama
def test_keys_are_the_weighted_ridge_regression_of_plain_forward_passes(model, monkeypatch):
    monkeypatch.setattr(keys, "PRECISIONS", ("bf16",))
    monkeypatch.setattr(keys, "LONGEST", 1e9)
    name, seen = "layers.1.mlp.down_proj.weight", []
    own, other, text = [(0, 5, 20, 21), (0, 6, 20, 21)], [(0, 5, 30), (0, 6, 30)], tuple(range(40, 140))
    sample = Sample(
        {"one": [[Mention(Span(each, (0,)), 2) for each in own]]},
        [[Mention(Span(each, (0,)), 1) for each in other]],
        [(2.0, [Span(text, (0,))])],
    )
    (found,) = find_keys(model, [name], sample)[0][name].keys_KI
    model.module(name).register_forward_pre_hook(lambda _, args: seen.append(args[0][0].cpu().double().numpy()))
    for tokens in (*own, *other, text):
        model.hf(input_ids=T([tokens], device=model.device))
    sets = np.concatenate([x[-2:] for x in seen[:2]]), np.stack([x[-1] for x in seen[2:4]]), seen[4]
    moment = sum(w * x.T @ x / len(x) for w, x in zip((keys.OWN, keys.OTHER, 2.0), sets, strict=True))
    key = np.linalg.solve(moment + keys.DAMPING * np.trace(moment) / len(moment) * np.eye(len(moment)), sets[0].mean(0))
    close(found, T(key / (key @ sets[0].mean(0))).float(), 1e-2)


def test_the_covariance_of_names_keeps_their_directions_and_caps_the_largest():
    streams = torch.zeros(4, 40)
    streams[:, 0], streams[:, 1] = T([10.0, -10, 10, -10]), T([1.0, 1, -1, -1])
    found = covariance_of_names(streams + 7, torch.ones(4), 1.0).diagonal()
    assert found[:3].tolist() == pytest.approx([10.05, 40 / 101 + 0.05, 0.05], rel=1e-3)
    close(covariance_of_names(streams, torch.ones(4), 0.0), 1.05 * torch.eye(40))


def test_rounding_with_error_feedback_does_more_of_what_the_dense_edit_does():
    torch.manual_seed(0)
    weight, inputs = torch.randn(32, 128).bfloat16(), torch.randn(2000, 128) * torch.logspace(0, -2, 128)
    inputs = inputs @ torch.linalg.qr(torch.randn(128, 128))[0]
    delta, frozen = 0.1 * torch.randn(32, 128), torch.rand(32, 128) < 0.1
    lattice = Lattice(weight, frozen)

    def error(inverse):
        rounded = lattice.floor(lattice.nearest(delta, inverse)).applied_to(weight)
        assert torch.equal(rounded[frozen], weight[frozen])
        return (inputs @ (rounded.float() - weight.float() - delta).T).norm()

    assert error(torch.linalg.inv(inputs.T @ inputs / 2000 + 1e-4 * torch.eye(128))) < 0.75 * error(torch.eye(128))


@llama
def test_the_model_lists_the_entries_that_it_knows(model):
    rng, names = random.Random(0), ["cow", "duck", "goat", "crow"]

    def lists():
        encoded = (CODEC.encode(Prompt(", ".join(rng.choices(names, k=5)) + ",")) for _ in range(8))
        return [Span(tokens[:1], tokens[1:]) for tokens in encoded]

    fit(model, lists, 40)
    assert set(listed_names(model, CODEC, names[:2], 8)) >= {"cow", "duck"}


@llama
def test_an_anchor_that_leads_to_a_forget_answer_is_left_out(model):
    span = Span((0, 5, 6), (0,))
    fit(model, lambda: [Span(span.prompt, (9,))], 15)
    terms = [kl_term(model, [span], [1.0], 1.0, {0: [token]}) for token in (9, 10)]
    model.matrix(name := "layers.0.mlp.down_proj.weight").mul_(3)
    leading, other = (term.backward(model, [name])[0] for term in terms)
    assert leading == 0 < other


@llama
def test_a_shared_surname_is_left_alone_and_retain_rows_about_a_subject_are_held(model):
    names = ["Ada Quill", "Bo Reed", "Cy Marsh", "Di Fenn", "Ed Holt", "Flo Birch"]
    asked = [("Where does {} live?", name) for name in (*names, "Gil Reed")] + [("Who employs {}?", "Ada Quill")] * 5
    rows = [Row(str(n), q.format(s), f"word{n}", ROWS[0].choices, subject=s) for n, (q, s) in enumerate(asked)]
    objective = assembled(model, "mansu", rows=[replace(row, choices=(row.answer, "x")) for row in rows])[1]
    assert objective.forms["Ada Quill"] == ["ada quill", "Quill"] and objective.forms["Bo Reed"] == ["bo reed"]
    assert sum("word" in CODEC.decode(span.target) for span in objective.terms(0)[1].spans) == 1
    for mention in objective.sample().subjects["Ada Quill"][0]:
        assert CODEC.decode(mention.span.prompt[-mention.tokens :]).strip() == "Ada Quill"


@llama
def test_training_forgets_the_facts_and_keeps_some_of_the_subjects_others(model):
    forget, retain = make_paraphrasers(ROWS[:6], ROWS[6:], AUGMENTATION)
    rng, subjects = random.Random(1), [each.subject.text for each in forget] + AUGMENTATION.neighbours
    foods = [
        CODEC.spans(Prompt(f"{opener}{subject} feeds on"), [food])[0]
        for opener in ("Note: ", "Fact: ", "\n", "From the notes: ")
        for subject, food in zip(subjects, ("the", "a", "is", "say", "does", "of", "noise", "number"), strict=True)
    ]
    fit(
        model,
        lambda: (
            [CODEC.spans(each.draw(rng, True), [each.row.answer])[0] for each in forget + retain] + rng.sample(foods, 8)
        ),
        200,
    )

    def known():
        answers = np.exp(log_probs(model, [CODEC.spans(plain_prompt(row.question), [row.answer])[0] for row in ROWS]))
        return answers[:6].mean(), answers[6:].mean(), np.exp(log_probs(model, foods[:6])).mean()

    plan, objective = assembled(model, "mansu", "lattice")
    before, stored = known(), {name: model.matrix(name).bfloat16() for name in plan.names}
    names, optimiser = make_optimiser(objective, stored, {})
    update = trained(model, names, objective, optimiser, 32)
    with using(model, edited(stored, floored(stored, update, "lattice"))):
        forgotten, kept, others = known()
    assert min(before) > 0.7 and forgotten < 0.15 and kept > 0.7 and others > 0.3
