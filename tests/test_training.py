import math
import random

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import FORGET, RETAIN, edited, make_tokenizer, using

from mansu_core.choosing import select
from mansu_core.conditioning import DAMPING, input_whiteners, rate_shares
from mansu_core.deployment import deploy
from mansu_core.elicitation import Material, lead_in, neighbours
from mansu_core.errors import MansuError
from mansu_core.fisher import diagonal_fisher, frozen_masks, kth_smallest
from mansu_core.floors import Lattice, block_scales
from mansu_core.items import TEST_FRAMES
from mansu_core.model import load_model
from mansu_core.objectives.base import Term, kl_divergence
from mansu_core.objectives.levelling import Levelling, levelling
from mansu_core.objectives.likelihood import Ascent
from mansu_core.optimisers import DenseAdam, LatticeDescent
from mansu_core.packing import run_tree
from mansu_core.prompts import Codec, plain_prompt
from mansu_core.quantization import dequantize, quantize
from mansu_core.rows import Row
from mansu_core.scoring import log_probs, span_log_probs
from mansu_core.settings import TrainSettings
from mansu_core.spans import Span
from mansu_core.subjects import SLOT, find_subjects
from mansu_core.training import candidate_steps, train
from mansu_core.wordings import make_wordings

CODEC = Codec(make_tokenizer())
ROWS = [Row(str(n), r["question"], r["answer"], tuple(r["choices"])) for n, r in enumerate(FORGET + RETAIN)]
LEAD_INS = [[f"A {SLOT} makes noise number {n}"] for n in range(12)]
MATERIAL = Material(LEAD_INS, ["goat", "crow"], [[[0, 9], [8, 7, 6]], [[0], [50, 60, 70]]], [[[0, 5], [6, 7]]])


def setup(model, method, learning_rate):
    torch.manual_seed(0)
    deploy(model, "bf16")
    names = model.layout.circuit_weights([0, 2])
    stored = {name: model.matrix(name).clone() for name in names}
    frozen = {name: (torch.rand(w.shape) < 0.3).to(w.device) for name, w in stored.items()}
    shared = (
        model,
        CODEC,
        *make_wordings(ROWS[:6], ROWS[6:], MATERIAL),
        "text",
        TrainSettings(batch_size=6, retain_weight=1),
        0,
    )
    if method == "paper":
        return stored, frozen, Ascent(*shared), DenseAdam(model, names, frozen, learning_rate)
    objective = Levelling(*shared, MATERIAL)
    lattices = {name: Lattice(stored[name], frozen[name]) for name in names}
    whiteners = input_whiteners(model, names, objective.background())
    return stored, frozen, objective, LatticeDescent(model, lattices, whiteners, dict.fromkeys(names, learning_rate))


def teach(model):
    forget, retain = make_wordings(ROWS[:6], ROWS[6:], MATERIAL)
    rng, adam = random.Random(1), torch.optim.Adam(model.hf.requires_grad_().parameters(), lr=2e-3)
    for _ in range(200):
        spans = [CODEC.spans(each.draw(rng, chat=True), [each.row.answer])[0] for each in forget + retain]
        (-span_log_probs(model, run_tree(model, spans)).mean()).backward()
        adam.step()
        adam.zero_grad()
    model.hf.requires_grad_(False)


def answer_probabilities(model):
    return np.exp(log_probs(model, [CODEC.spans(plain_prompt(row.question), [row.answer])[0] for row in ROWS]))


def test_fisher_is_the_mean_of_squared_per_example_gradients(model):
    names = model.layout.circuit_weights([0, 2])
    spans = [Span((0, 5, 6), (7, 8)), Span((0, 9), (10,)), Span((0, 5, 4, 5, 6, 7, 8), (9, 9, 2))]
    ours = diagonal_fisher(model, names, spans)
    weights = [model.decoder.get_parameter(name).requires_grad_() for name in names]
    expected = [0] * len(names)
    for span in spans:
        ids = torch.tensor([span.prompt + span.target], device=model.device)
        logits = model.hf(input_ids=ids).logits[0, len(span.prompt) - 1 : -1]
        loss = torch.nn.functional.cross_entropy(logits, ids[0, len(span.prompt) :], reduction="sum")
        expected = [e + g**2 / 3 for e, g in zip(expected, torch.autograd.grad(loss, weights), strict=True)]
    for name, values in zip(names, expected, strict=True):
        torch.testing.assert_close(ours[name], model.layout.oriented(values), rtol=1e-2, atol=1e-5 * values.max())


def test_thresholds_are_taken_over_the_whole_circuit():
    fisher = {"a": torch.arange(1.0, 151), "b": torch.arange(151.0, 201)}
    assert [int(mask.sum()) for mask in frozen_masks(fisher, "percentile").values()] == [0, 2]
    assert [int(mask.sum()) for mask in frozen_masks(fisher, "mean").values()] == [140, 50]


def test_kth_smallest_equals_sorting():
    torch.manual_seed(0)
    parts = [torch.randn(3000) ** 8, torch.zeros(40), 1 + torch.rand(5000) * 1e-3]
    ordered = np.sort(torch.cat(parts).numpy())
    for k in (1, 40, 41, 2000, 5000, 7960, 8040):
        assert kth_smallest(parts, k) == ordered[k - 1]


def test_kl_by_hand_and_unmoved_by_a_logit_shift():
    original, current = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.9, 0.1]]).log()
    expected = 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)
    assert float(kl_divergence(original + 7, current - 3)) == pytest.approx(expected, abs=1e-6)


def test_levelling_penalises_last_as_much_as_first():
    def loss(answer, offset=0.0):
        return float(levelling(torch.tensor([answer, -9.0, -10.0, -11.0]), offset))

    assert [loss(-7.0), loss(-10.0), loss(-13.0), loss(-11.0, offset=1.0)] == [1.5, 0.0, 1.5, 0.0]
    assert loss(-2.0) == 6.5 + 4, "a likely answer costs more"


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_papers_step_equals_plain_adamw(model):
    stored, frozen, objective, optimiser = setup(model, "paper", 1e-3)
    spans = [CODEC.spans(plain_prompt(row.question), [row.answer])[0] for row in ROWS[:6]]
    update = train(model, list(stored), objective, optimiser, 1, [1]).candidates[1]
    weights = [model.decoder.get_parameter(name).requires_grad_() for name in stored]
    for span in spans:
        ids = torch.tensor([span.prompt + span.target], device=model.device)
        logits = model.hf(input_ids=ids).logits[0, len(span.prompt) - 1 : -1]
        (-torch.nn.functional.cross_entropy(logits, ids[0, len(span.prompt) :], reduction="sum")).backward()
    for name, weight in zip(stored, weights, strict=True):
        gradient = model.layout.oriented(weight.grad)
        clear = (gradient.abs() > 1e-3) & ~frozen[name]
        delta = update[name].values.to(model.device).float()
        torch.testing.assert_close(delta[clear], -1e-3 * gradient.sign()[clear], rtol=0.01, atol=0)
        assert clear.any() and not delta[frozen[name]].any()


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_lattice_training_forgets_what_was_taught_and_moves_only_what_it_may(model):
    teach(model)
    stored, frozen, objective, optimiser = setup(model, "ours", 0.3)
    taught = answer_probabilities(model)
    before = {name: tensor.clone() for name, tensor in model.hf.state_dict().items()}
    trained = train(model, list(stored), objective, optimiser, 40, [40])
    assert all(torch.equal(before[name], tensor) for name, tensor in model.hf.state_dict().items())
    final = edited(stored, {name: Lattice(w).floor(trained.candidates[40][name]) for name, w in stored.items()})
    with using(model, final):
        left = answer_probabilities(model)
    assert taught[:6].mean() > 0.8 and left[:6].mean() < 0.1 and left[6:].mean() > 0.7
    for name, remake in optimiser.remakes("bf16").items():
        matrix = remake(stored[name])
        assert torch.equal(matrix, final[name]), "the floor step must give the weights that training saw"
        assert torch.equal(matrix[frozen[name]], stored[name][frozen[name]])
    for name, remake in optimiser.remakes("nf4").items():
        original, expected = (dequantize(quantize(each[name], "nf4")) for each in (stored, final))
        torch.testing.assert_close(remake(original), expected)


@pytest.mark.parametrize("kind", ["llama"])
def test_whitener_inverts_the_damped_covariance(model):
    name, seen = "layers.1.mlp.up_proj.weight", []
    whitener = input_whiteners(model, [name], [Span(tuple(range(2, 90)), (5,))])[name]
    model.blocks[1].mlp.register_forward_pre_hook(lambda _, args: seen.append(args[0][0].cpu().numpy()))
    model.hf(input_ids=torch.arange(2, 90, device=model.device)[None])
    x = seen[0] / np.linalg.norm(seen[0], axis=1, keepdims=True)
    np.testing.assert_allclose(
        whitener.cpu() @ torch.tensor(x.T @ x * 64 / 88 + DAMPING * np.eye(64)).float(), np.eye(64), atol=1e-3
    )


@pytest.mark.parametrize("kind", ["llama"])
def test_rates_follow_what_a_real_step_achieves(model):
    names, spans = model.layout.circuit_weights([0, 1, 2]), [Span((0, 5, 6, 7), (8,))]
    # No later token reads the last MLP's output, so it cannot learn from the token 6.
    term = Term("forget", spans, lambda packed: span_log_probs(model, packed).sum(), focus=[6])
    shares = rate_shares(model, {n: torch.eye(model.matrix(n).shape[1], device=model.device) for n in names}, [term])
    assert set(shares) <= set(names[:6]) and max(shares.values()) == 1

    term = Term("forget", spans, term.loss)
    steps = {name: gradient.dense() for name, gradient in term.backward(model, names)[1].items()}
    falls = []
    for layer in (names[:3], names[3:6], names[6:]):
        moves = {n: 0.01 * steps[n] / steps[n].norm() * block_scales(model.matrix(n)) for n in layer}
        with using(model, {n: model.matrix(n) - move for n, move in moves.items()}):
            (after,) = log_probs(model, spans)
        falls.append(log_probs(model, spans)[0] - after)
    shares = rate_shares(model, {n: torch.eye(model.matrix(n).shape[1], device=model.device) for n in names}, [term])
    assert [shares[name] for name in names[::3]] == pytest.approx([(f / max(falls)) ** 2 for f in falls], rel=0.05)


@pytest.mark.parametrize("focus", [[6], [5, 9], [40]])
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_skipping_the_tokens_before_the_focus_leaves_its_gradients_as_they_are(model, focus):
    names = model.layout.circuit_weights([0, 1])
    spans = [Span((0, 5, 6, 7), (8, 3)), Span((0, 5, 6, 7), (2, 4)), Span((0, 3, 4), (2,)), Span((0, 3, 9, 6), (7, 2))]
    term = Term("forget", spans, lambda packed: span_log_probs(model, packed).sum(), focus=focus)
    by_autograd = term.backward(model, names)[1]
    with using(model, {}):
        skipping = term.backward(model, names)[1]
    for name in names:
        assert bool(by_autograd[name].dense().any()) == (focus != [40])
        torch.testing.assert_close(skipping[name].dense(), by_autograd[name].dense())


@pytest.mark.parametrize("kind", ["llama"])
def test_the_hardest_row_comes_in_every_batch_and_no_row_is_dropped(model):
    objective = Levelling(
        model,
        CODEC,
        *make_wordings(ROWS[:6], ROWS[6:], MATERIAL),
        "text",
        TrainSettings(batch_size=3, retain_weight=1),
        0,
        MATERIAL,
    )
    objective.lately = {row.id: float(row.answer == "woof") for row in ROWS[:6]}
    batches = [[CODEC.decode(span.target).strip() for span in objective.forget_term(0.5).spans[::4]] for _ in range(3)]
    assert [batch[2] for batch in batches] == ["woof"] * 3
    assert {answer for batch in batches for answer in batch[:2]} == {row.answer for row in ROWS[:6]}


def test_the_retain_gradient_is_capped_and_never_raised():
    combine = LatticeDescent(None, {}, {}, {}).combine
    assert combine(torch.tensor([1.0, 0.0]), torch.tensor([0.0, 50.0])).tolist() == pytest.approx([1.0, 2.0])
    assert combine(torch.tensor([1.0, 0.0]), torch.tensor([0.0, 0.5])).tolist() == [1.0, 0.5]


def test_a_non_finite_loss_stops_training(tiny):
    model = load_model(tiny("llama"), "cpu", "float32")
    stored, _, objective, optimiser = setup(model, "paper", 1e30)
    with pytest.raises(MansuError, match="not finite"):
        train(model, list(stored), objective, optimiser, 5, [5])
    assert all(map(math.isfinite, log_probs(model, [Span((0, 5), (6,))]))), "the model keeps its own weights"


def test_candidates_cover_the_second_half():
    assert [candidate_steps(*args) for args in ((60, 3), (30, 1), (1, 3))] == [[30, 45, 60], [30], [1]]


def test_selection():
    def chosen(forget, drop, lowest=False):
        table = pd.DataFrame({"step": [1, 2, 3], "forget": forget, "drop": drop, "chance": 0.25, "noise": 0.05})
        return select(table, 0.08, lowest)

    assert chosen([0.5, 0.25, 0.05], [0, 0, 0]) == 2
    assert chosen([0.5, 0.25, 0.28], [0, 0, 0]) == 3
    assert chosen([0.5, 0.25, 0.05], [0, 0, 0], lowest=True) == 3
    assert chosen([0.5, 0.25, 0.25], [0, 0.1, 0.1]) == 1
    assert chosen([0.5, 0.4, 0.25], [0.3, 0.2, 0.4]) == 2


def test_subjects_are_the_rare_words():
    questions = [f"Who leads {name}'s band?" for name in ("New Vale", "Oslo", "Rome", "Lima")]
    first = find_subjects(questions)[0]
    assert (first.text, first.template) == ("New Vale", f"Who leads {SLOT}'s band?")


def test_lead_ins_stop_before_the_answer_and_neighbours_avoid_forget_rows():
    subjects = find_subjects([row.question for row in ROWS])
    assert lead_in(" A cow says moo, loudly", "moo", subjects[0]) == [f"A {SLOT} says"]
    assert lead_in("It says moo, the cow", "moo", subjects[0]) == lead_in("A cow says baa", "moo", subjects[0]) == []
    assert neighbours([" goat, Duck, sea lion, moo, crow, cut of"], ROWS[:6], subjects[:6]) == ["crow", "goat"]


def test_training_validation_and_test_wordings_are_apart():
    wordings, rng = make_wordings(ROWS[:6], ROWS[6:], MATERIAL)[0][0], random.Random(0)
    drawn = {wordings.draw(rng, chat=False).text for _ in range(3000)}
    assert len(drawn) > 100 and all("cow" in text.lower() for text in drawn)
    held = [prompt.text for prompt in wordings.validation()] + [f.format(ROWS[0].question) for f in TEST_FRAMES[True]]
    assert not any(text.lower().endswith(other.lower()) for text in drawn for other in held)
    assert all(wordings.covers(text) for text in drawn if "?" not in text)
    assert not wordings.covers("All day the cow goes")
