"""Architectures that mansu has no code for. Those that it names are run through every test that takes `kind`."""

import pytest
import torch
from helpers import ARCHITECTURES, GROUPED, OTHERS, fixed_length_spans, plain_log_prob, round_trip, save_tiny

import mansu
from mansu_core.circuits.self_check import check_architecture, find_way_to_score
from mansu_core.data.prompts import Span
from mansu_core.models.architectures import TESTED
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.generation import generate
from mansu_core.models.model import load_model
from mansu_core.models.quantized import apply_format
from mansu_core.models.scoring import log_probs


@pytest.fixture
def saved(tmp_path, monkeypatch):
    def save(kind, sizes=GROUPED):
        monkeypatch.setitem(ARCHITECTURES, kind, sizes)
        return open_checkpoint(str(save_tiny(kind, tmp_path / kind)))

    return save


def test_every_architecture_that_is_trusted_is_tested():
    assert set(TESTED) == set(ARCHITECTURES)


@pytest.mark.parametrize("name", ["starcoder2", "stablelm", "cohere", "gemma"])
def test_another_dense_architecture_needs_no_code(saved, name):
    check_architecture(model := load_model(saved(name).folder, "cpu", "float32"))
    assert set(model.layout.linear_weights(range(3))) == set(model.quantizable())


def test_one_that_computes_otherwise_is_refused(saved):
    model = load_model(saved("starcoder2").folder, "cpu", "float32")
    hook = model.hf.lm_head.register_forward_hook(lambda _, __, logits: logits * 1.1)
    with pytest.raises(mansu.InputError, match="its logits"):
        check_architecture(model)
    hook.remove()
    model.blocks[1].register_forward_hook(lambda _, __, stream: stream * 0.5)
    with pytest.raises(mansu.InputError, match="residual stream"):
        check_architecture(model)


@pytest.mark.parametrize(("name", "packs"), [("mixtral", True), ("bloom", False), ("mamba", False), ("opt", True)])
def test_any_causal_model_is_scored_and_decoded_as_transformers_does(saved, name, packs):
    model = load_model(saved(name, OTHERS[name]).folder, "cpu", "float32")
    find_way_to_score(model)
    spans = [*fixed_length_spans(4), Span((5, 6, 7), (8,)), Span((5, 6), (9, 10))]
    assert model.packs == packs
    assert log_probs(model, spans) == pytest.approx([plain_log_prob(model, span) for span in spans], abs=1e-3)
    ours = generate(model, [span.prompt for span in spans], 4, lambda n, new: len(new) > n, [0.0] * 6)
    for span, written in zip(spans, ours, strict=True):
        theirs = model.hf(torch.tensor([span.prompt + written])).logits[0, len(span.prompt) - 1 : -1].argmax(-1)
        assert list(written) == theirs.tolist()


def test_experts_are_quantized_too(saved):
    model = load_model(saved("mixtral", OTHERS["mixtral"]).folder, "cpu", "float32")
    before = [matrix.clone() for matrix in model.experts()]
    apply_format(model, "nf4")
    assert len(before) == 3 * 2 * 2 and all(map(torch.equal, model.experts(), map(round_trip, before)))
