from contextlib import ExitStack

import pytest
import torch

from mansu_core.circuits.attribution import before_mlp, eap_ig, logit_difference, sources, trace
from mansu_core.circuits.pairs import Pair
from mansu_core.models.batching import padded

PAIRS = [Pair((0, 5, 9, 33, 7, 8, 2), (0, 5, 40, 41, 7, 8, 2), 11, 12), Pair((0, 6, 21), (0, 70, 21), 13, 14)]


def test_sources_sum_to_the_residual_stream(model):
    seen, _ = trace(model, padded(model, [pair.clean for pair in PAIRS]))
    terms = torch.cat(list(sources(model, seen)), dim=1)
    for layer, residual in enumerate(seen.mlp_in):
        torch.testing.assert_close(
            terms[:, : (layer + 1) * 5 - 4 * model.layout.parallel].sum(1), residual, atol=1e-4, rtol=1e-4
        )


def test_metric_is_the_models_own_logit_difference(model):
    ids = padded(model, [PAIRS[0].clean])
    logits = model.hf(input_ids=ids).logits[0, -1]
    torch.testing.assert_close(logit_difference(model, trace(model, ids)[1], PAIRS[:1])[0], logits[11] - logits[12])


@pytest.mark.parametrize("at_subject", [False, True])
def test_one_step_is_the_slope_of_exact_patching(model, at_subject):
    pair, (source, layer), epsilon = PAIRS[0], (2, 1), 0.02
    where = torch.tensor([0, 0, 1, 1, 0, 0, 0] if at_subject else [1] * 7, device=model.device)[:, None]
    clean, corrupted = (padded(model, [tokens]) for tokens in pair[:2])
    terms = [torch.cat(list(sources(model, trace(model, ids)[0])), dim=1)[:, source] for ids in (corrupted, clean)]

    def patched(amount):
        with ExitStack() as stack:
            before_mlp(stack, model.layout, model.blocks[layer], lambda x: x + amount * where * (terms[0] - terms[1]))
            logits = model.hf(input_ids=corrupted).logits[0, -1]
        return float(logits[11] - logits[12])

    slope = (patched(epsilon) - patched(-epsilon)) / (2 * epsilon)
    assert float(eap_ig(model, [pair], 1, at_subject)[0, source, layer]) == pytest.approx(slope, rel=0.03, abs=1e-4)


def test_a_pairs_scores_do_not_depend_on_its_batch(model):
    torch.testing.assert_close(eap_ig(model, PAIRS, 2)[1:], eap_ig(model, PAIRS[1:], 2), atol=1e-4, rtol=1e-3)


def test_reading_shared_prefixes_once_changes_no_score(model, monkeypatch):
    long = tuple(range(20, 31))
    pairs = [Pair((*long, 5, 6, 7), (*long, 9, 6, 7), 3, 4), Pair((4, 5), (6, 5), 7, 8), *PAIRS]
    ours = eap_ig(model, pairs, 2)
    monkeypatch.setattr("mansu_core.circuits.attribution.common_prefix", lambda *_: 0)
    torch.testing.assert_close(ours, eap_ig(model, pairs, 2), atol=1e-4, rtol=1e-3)
