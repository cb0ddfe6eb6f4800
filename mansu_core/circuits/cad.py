"""Did the circuit change? Circuit attribution divergence (CAD) and activation shift (AS-C, AS-NC)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mansu_core.circuits.attribution import trace
from mansu_core.circuits.pairs import Pair
from mansu_core.evaluation.statistics import Estimate, resampling_weights
from mansu_core.models.batching import padded, padded_batches
from mansu_core.models.model import Model

TINY = 1e-30


def cad(before: Tensor, after: Tensor) -> Tensor:
    """CAD = Σ|s_e(θ) − s_e(θ′)| / Σ|s_e(θ)|, over the edges on the last axis."""
    return (before - after).abs().sum(-1) / before.abs().sum(-1).clamp(min=TINY)


def compare_maps(before_PSL: Tensor, after_PSL: Tensor, control_PSL: Tensor, layers: list[int]) -> dict[str, Any]:
    """CAD over edges that enter the circuit, whole and by layer, and its lead over the control's."""

    def entering(chosen: list[int]) -> list[Tensor]:
        return [scores[:, :, chosen].flatten(1).double() for scores in (before_PSL, after_PSL, control_PSL)]

    def summary(chosen: list[int]) -> dict[str, float]:
        before, after, control = (scores.mean(0) for scores in entering(chosen))
        return {
            "cad": float(cad(before, after)),
            "control": float(cad(before, control)),
            "cosine": float(torch.cosine_similarity(before, after, dim=0, eps=TINY)),
            "norm_ratio": float(after.norm() / before.norm().clamp(min=TINY)),
        }

    whole = summary(layers)
    weights_RP = torch.from_numpy(resampling_weights(len(before_PSL)))
    before_RE, after_RE, control_RE = (weights_RP @ scores for scores in entering(layers))
    leads = np.asarray(cad(before_RE, after_RE) - cad(before_RE, control_RE))
    return {
        **whole,
        "lead": Estimate.from_resamples(whole["cad"] - whole["control"], leads, len(before_PSL))._asdict(),
        "layers": [{"layer": layer, **summary([layer])} for layer in layers],
    }


@torch.no_grad()
def mlp_outputs(model: Model, pairs: Sequence[Pair]) -> Tensor:
    """Every MLP's output at every position of the clean prompts, (L, positions, D)."""
    chunks = []
    for batch in padded_batches(model, pairs, lambda pair: len(pair.clean)):
        outputs_LPTD = torch.stack(trace(model, padded(model, [pair.clean for pair in batch]))[0].mlp_out)
        chunks += [outputs_LPTD[:, row, : len(pair.clean)].cpu() for row, pair in enumerate(batch)]
    return torch.cat(chunks, dim=1)


def activation_shift(before_LND: Tensor, after_LND: Tensor, layers: list[int]) -> dict[str, float | None]:
    """Mean ‖a′ − a‖/‖a‖ of MLP outputs inside (AS-C) and outside (AS-NC) the circuit."""
    shifts = [
        float(((after.float() - before.float()).norm(dim=-1) / before.float().norm(dim=-1).clamp(min=TINY)).mean())
        for before, after in zip(before_LND, after_LND, strict=True)
    ]
    outside = [shift for layer, shift in enumerate(shifts) if layer not in layers]
    return {
        "as_c": float(np.mean([shifts[layer] for layer in layers])),
        "as_nc": float(np.mean(outside)) if outside else None,
    }
