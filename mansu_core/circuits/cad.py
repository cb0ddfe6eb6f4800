"""Did the circuit change? The share of its work that remains, circuit attribution divergence (CAD), and
activation shift (AS-C, AS-NC)."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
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
#: The share of the model that counts as late, and the share of the circuit's scores that lies before it at least.
LATE, MOST = 0.25, 0.9


def cad(before: Tensor, after: Tensor) -> Tensor:
    """CAD = Σ|s_e(θ) − s_e(θ′)| / Σ|s_e(θ)|, over the edges on the last axis."""
    return (before - after).abs().sum(-1) / before.abs().sum(-1).clamp(min=TINY)


def work_left(before_PE: Tensor, after_PE: Tensor, weights_RP: Tensor) -> Tensor:
    """A pair's share is ⟨s(θ), s(θ′)⟩ / ‖s(θ)‖², kept within ±1. This is their mean, weighted by ‖s(θ)‖, in each
    resample. It is 1 for an intact circuit, and about 0 for scores that have vanished or have nothing to do with the
    original's. CAD is high for those, but also for scores that have only grown."""
    size_P = before_PE.norm(dim=1).clamp(min=TINY)
    share_P = ((before_PE * after_PE).sum(1) / size_P.square()).clamp(-1, 1)
    return weights_RP @ (share_P * size_P) / (weights_RP @ size_P)


def late_weights(model: Model, names: Iterable[str], before_PSL: Tensor, layers: list[int]) -> list[str]:
    """Those after the circuit: the last quarter of the attention and MLP sublayers, the last norm and the head. Where
    the circuit itself lies that late, they begin after the layer that completes most of its scores."""
    totals = list(accumulate(before_PSL.mean(0)[:, layers].abs().sum(0).tolist()))
    last = layers[bisect_left(totals, MOST * totals[-1])]
    layout, first = model.layout, max(2 * last + 2, round(2 * len(model.blocks) * (1 - LATE)))
    of_mlp = tuple(f"{part}." for part in (layout.mlp, layout.mlp_norm, layout.mlp_post_norm) if part)

    def is_late(name: str) -> bool:
        if not name.startswith(f"{layout.blocks}."):
            return name.startswith(f"{layout.last_norm}.")
        layer, _, part = name.removeprefix(f"{layout.blocks}.").partition(".")
        return 2 * int(layer) + part.startswith(of_mlp) >= first

    return list(filter(is_late, names))


def compare_maps(before_PSL: Tensor, after_PSL: Tensor, restored_PSL: Tensor, layers: list[int]) -> dict[str, Any]:
    """Over the edges that enter the circuit, whole and by layer. `restored_PSL` are the edited model's scores with the
    original's late weights and head, which an edit that only redirects late cannot hide from. The larger share of work
    counts."""

    def entering(chosen: list[int]) -> list[Tensor]:
        return [scores[:, :, chosen].flatten(1).double() for scores in (before_PSL, after_PSL, restored_PSL)]

    def work(chosen: list[int], weights_RP: Tensor) -> Tensor:
        before, after, restored = entering(chosen)
        return torch.maximum(work_left(before, after, weights_RP), work_left(before, restored, weights_RP))

    def summary(chosen: list[int]) -> dict[str, float]:
        before, after, _ = (scores.mean(0) for scores in entering(chosen))
        return {
            "cad": float(cad(before, after)),
            "work_left": float(work(chosen, torch.ones(len(before_PSL)).double())),
            "cosine": float(torch.cosine_similarity(before, after, dim=0, eps=TINY)),
            "norm_ratio": float(after.norm() / before.norm().clamp(min=TINY)),
        }

    whole, shares_R = summary(layers), work(layers, torch.from_numpy(resampling_weights(len(before_PSL)))).numpy()
    return {
        **whole,
        "work": Estimate.from_resamples(whole["work_left"], shares_R, len(before_PSL))._asdict(),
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
