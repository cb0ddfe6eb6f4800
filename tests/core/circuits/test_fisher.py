import numpy as np
import pytest
import torch
from helpers import close

from mansu_core.circuits.attribution import eap_ig
from mansu_core.circuits.fisher import diagonal_fisher, frozen_masks, kth_smallest
from mansu_core.circuits.pairs import Pair
from mansu_core.data.prompts import Span


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_attribution_and_fisher_do_not_depend_on_them_either(model):
    pairs = [Pair((0, 5, 6, 7, 8), (0, 9, 6, 7, 8), 3, 4), Pair((0, 7, 2), (0, 8, 2), 5, 6)]
    spans, names = [Span((0, 5, 6), (7, 8)), Span((0, 9), (10,))], model.layout.circuit_weights([1])
    alone = torch.cat([eap_ig(model, [pair], 2) for pair in pairs])
    close(eap_ig(model, pairs, 2), alone)
    expected = diagonal_fisher(model, names, spans)
    model.micro_batch = 4
    model.checkpoint_blocks()
    close(eap_ig(model, pairs, 2), alone)
    for name, values in diagonal_fisher(model, names, spans).items():
        close(values, expected[name])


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
