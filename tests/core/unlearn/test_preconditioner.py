import numpy as np
import pytest
import torch
from helpers import using

from mansu_core.data.prompts import Span
from mansu_core.models.scoring import log_probs, span_log_probs
from mansu_core.quantization.floors import block_scales
from mansu_core.unlearn.objectives.base import Term
from mansu_core.unlearn.preconditioner import DAMPING, input_whiteners, rate_shares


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
