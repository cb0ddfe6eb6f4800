"""What saves memory must not change the result, and a run that cannot fit is refused before it starts."""

import math
import random

import numpy as np
import pytest
import torch
from helpers import (
    AUGMENTATION,
    CODEC,
    ROWS,
    SENTENCES,
    assembled,
    close,
    edited,
    ready_to_train,
    trained,
    update_of,
    using,
)

from mansu_core.data.prompts import Span, plain_prompt
from mansu_core.errors import MansuError
from mansu_core.models.batching import run_tree
from mansu_core.models.model import load_model
from mansu_core.models.overlay import overlaid
from mansu_core.models.quantized import apply_format
from mansu_core.models.scoring import log_probs, span_log_probs
from mansu_core.quantization.floors import Lattice
from mansu_core.quantization.formats import dequantize, quantize
from mansu_core.unlearn.optimisers import DenseAdam, LatticeMomentum
from mansu_core.unlearn.paraphrases import make_paraphrasers
from mansu_core.unlearn.preconditioner import input_whiteners
from mansu_core.unlearn.training import candidate_steps, train


def held_for_backward(work):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        return work(), sum(sizes)


def setup(model, method, learning_rate):
    torch.manual_seed(0)
    apply_format(model, "bf16")
    names = model.layout.circuit_weights([0, 2])
    stored = {name: model.matrix(name).clone() for name in names}
    frozen = {name: (torch.rand(w.shape) < 0.3).to(w.device) for name, w in stored.items()}
    _, objective = assembled(
        model, "mansu" if method == "ours" else "mansu-paper", names=names, rows=SENTENCES, retain_weight=1
    )
    if method == "paper":
        return stored, frozen, objective, DenseAdam(model, names, frozen, learning_rate)
    lattices = {name: Lattice(stored[name], frozen[name]) for name in names}
    whiteners = input_whiteners(model, names, objective.background())
    return (
        stored,
        frozen,
        objective,
        LatticeMomentum(model, whiteners, dict.fromkeys(names, learning_rate), lattices=lattices),
    )


def teach(model):
    forget, retain = make_paraphrasers(ROWS[:6], ROWS[6:], AUGMENTATION)
    rng, adam = random.Random(1), torch.optim.Adam(model.hf.requires_grad_().parameters(), lr=2e-3)
    for _ in range(200):
        spans = [CODEC.spans(each.draw(rng, chat=True), [each.row.answer])[0] for each in forget + retain]
        (-span_log_probs(model, run_tree(model, spans)).mean()).backward()
        adam.step()
        adam.zero_grad()
    model.hf.requires_grad_(False)


def answer_probabilities(model):
    return np.exp(log_probs(model, [CODEC.spans(plain_prompt(row.question), [row.answer])[0] for row in ROWS]))


@pytest.mark.parametrize(("micro_batch", "checkpointing"), [(20, False), (None, True), (5, True)])
@pytest.mark.parametrize(
    ("kind", "method"), [("llama", "mansu"), ("gpt2", "npo"), ("gemma2", "rmu"), ("mistral", "mansu-paper")]
)
def test_micro_batches_and_checkpointing_give_one_large_batchs_gradients(model, method, micro_batch, checkpointing):
    def measure():
        plan, objective = assembled(model, method)
        terms = objective.terms(0.5)
        with overlaid(model, {}, {plan.names[0]: lambda matrix: matrix + 0.5 * matrix.roll(1, 0)}):
            return held_for_backward(lambda: [term.backward(model, plan.names) for term in terms])

    whole, held = measure()
    model.micro_batch = micro_batch
    if checkpointing:
        model.checkpoint_blocks()
    parts, less = measure()
    assert less < held / 2
    for (expected_loss, expected), (loss, gradients) in zip(whole, parts, strict=True):
        assert loss == pytest.approx(expected_loss, rel=1e-4)
        close(*(torch.cat([each.dense().flatten() for each in side.values()]) for side in (gradients, expected)))


@pytest.mark.parametrize("kind", ["llama"])
def test_a_step_that_runs_out_of_memory_is_taken_again_in_parts(model):
    expected, run = ready_to_train(model, "mansu")
    curves = run()
    optimiser, run = ready_to_train(model, "mansu")
    room, passes = 70, []

    def fill(_, inputs):
        passes.append(inputs[0].shape[1])
        # It strikes in the second step, once its rows have been drawn.
        if len(passes) > 4 and passes[-1] > room:
            raise torch.OutOfMemoryError

    model.blocks[1].register_forward_pre_hook(fill)
    assert list(run()["forget"]) == pytest.approx(list(curves["forget"]), rel=1e-3) and model.micro_batch == 64
    close(update_of(optimiser), update_of(expected), 1e-2)
    room = 1
    with pytest.raises(torch.OutOfMemoryError):
        run()


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_papers_step_equals_plain_adamw(model):
    stored, frozen, objective, optimiser = setup(model, "paper", 1e-3)
    spans = [CODEC.spans(plain_prompt(row.question), [row.answer])[0] for row in ROWS[:6]]
    update = trained(model, list(stored), objective, optimiser, 1)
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


@pytest.mark.parametrize("kind", ["llama"])
def test_lattice_training_forgets_what_was_taught_and_moves_only_what_it_may(model):
    teach(model)
    stored, frozen, objective, optimiser = setup(model, "ours", 0.3)
    taught = answer_probabilities(model)
    before = {name: tensor.clone() for name, tensor in model.hf.state_dict().items()}
    update = trained(model, list(stored), objective, optimiser, 40)
    assert all(torch.equal(before[name], tensor) for name, tensor in model.hf.state_dict().items())
    final = edited(stored, {name: Lattice(w).floor(update[name]) for name, w in stored.items()})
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


def test_a_non_finite_loss_stops_training(tiny):
    model = load_model(tiny("llama"), "cpu", "float32")
    stored, _, objective, optimiser = setup(model, "paper", 1e30)
    with pytest.raises(MansuError, match="not finite"):
        train(model, list(stored), objective, optimiser, 5, [5])
    assert all(map(math.isfinite, log_probs(model, [Span((0, 5), (6,))]))), "the model keeps its own weights"


def test_candidates_cover_the_second_half():
    assert [candidate_steps(*args) for args in ((60, 3), (30, 1), (1, 3))] == [[30, 45, 60], [30], [1]]
