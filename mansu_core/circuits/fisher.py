"""The diagonal Fisher information of the circuit on retain rows, and the weights that it freezes."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from mansu_core.data.prompts import Span
from mansu_core.lazy import Lazy
from mansu_core.models.batching import padded, padded_batches
from mansu_core.models.gradients import backward_into
from mansu_core.models.model import Model
from mansu_core.progress import track


def diagonal_fisher(model: Model, names: Sequence[str], examples: Sequence[Span]) -> dict[str, Tensor]:
    """The mean over examples of each example's squared gradient of log p(answer), as (out, in) matrices."""
    fisher = {name: torch.zeros(model.matrix(name).shape, device=model.device) for name in names}

    def add(name: str, _ids: Tensor, x_BTI: Tensor, g_BTO: Tensor) -> None:
        # Examples do not mix in a batch, so one backward pass gives every example's own gradient.
        gradient = torch.empty_like(fisher[name])
        for x_TI, g_TO in zip(x_BTI.float(), g_BTO.float(), strict=True):
            torch.mm(g_TO.T, x_TI, out=gradient)
            fisher[name].addcmul_(gradient, gradient, value=1 / len(examples))

    by_length = sorted(examples, key=lambda span: len(span.inputs))
    for batch in track(padded_batches(model, by_length, lambda span: len(span.inputs)), "gradients"):
        backward_into(add, model, names, partial(_nll, model, batch))
    return fisher


def _nll(model: Model, batch: Sequence[Span]) -> Tensor:
    hidden_BTD = model.decoder(input_ids=padded(model, [s.inputs for s in batch]), use_cache=False)[0]
    hidden_ND = torch.cat([hidden_BTD[b, len(s.prompt) - 1 : len(s.inputs)] for b, s in enumerate(batch)])
    targets_N = torch.tensor([token for span in batch for token in span.target], device=model.device)
    # torch's own cross-entropy is not deterministic on a GPU.
    return -model.logits(hidden_ND).log_softmax(-1).gather(1, targets_N[:, None]).sum()


def frozen_masks(fisher: Mapping[str, Tensor], rule: str) -> Mapping[str, Tensor]:
    """Weights above the whole circuit's 99th percentile (Algorithm 1) or a tenth of its mean (Table 10)."""
    count = sum(values.numel() for values in fisher.values())
    if rule == "percentile":
        threshold = kth_smallest(list(fisher.values()), -(-99 * count // 100))
    else:
        threshold = 0.1 * sum(float(values.sum(dtype=torch.float64)) for values in fisher.values()) / count
    return Lazy(fisher, lambda name: fisher[name] > threshold)


def kth_smallest(tensors: Iterable[Tensor], k: int) -> float:
    """Exact and tensor by tensor, since torch.quantile refuses inputs of this size.

    Non-negative floats sort as their bit patterns do, so two histograms of 16 bits each find the value.
    """
    patterns = [values.flatten().view(torch.int32) for values in tensors]

    def bucket(digits: Iterable[Tensor], rank: int) -> tuple[int, int]:
        counts = torch.stack([torch.bincount(d, minlength=2**16) for d in digits]).sum(0)
        digit = int((counts.cumsum(0) < rank).sum())
        return digit, rank - int(counts[:digit].sum())

    high, k = bucket((bits >> 16 for bits in patterns), k)
    low, _ = bucket((bits[bits >> 16 == high] & 0xFFFF for bits in patterns), k)
    return float(torch.tensor(high << 16 | low, dtype=torch.int32).view(torch.float32))
