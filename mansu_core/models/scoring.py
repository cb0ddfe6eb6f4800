"""Log-likelihoods of continuations."""

from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from mansu_core.data.prompts import Span
from mansu_core.errors import MansuError
from mansu_core.models.batching import Packed, in_parts, run_tree, split_trees
from mansu_core.models.model import Model
from mansu_core.progress import track

#: The logits that a CPU's cache holds in float32.
CACHED = 2**18


def _log_normalisers(model: Model, hidden_ND: Tensor) -> Tensor:
    """log Σ exp(logits), for each row. A CPU takes a few rows at a time, and its log_softmax is the faster kernel."""
    products_NV = hidden_ND @ model.head.T
    rows = len(products_NV) if products_NV.is_cuda else max(1, CACHED // products_NV.shape[1])
    parts = (model.as_logits(part.float()) for part in products_NV.split(rows))
    return torch.cat([logits_NV[:, 0] - logits_NV.log_softmax(-1)[:, 0] for logits_NV in parts])


def target_log_probs(model: Model, packed: Packed) -> Tensor:
    """log p of each target token of each span, in order."""

    def read(row: Tensor, token: Tensor) -> Tensor:
        used, place = row.unique(return_inverse=True)
        if model.head.dtype == torch.float32 or torch.is_grad_enabled():
            return model.logits(packed.hidden_ND[used]).log_softmax(-1)[place, token]
        # A BF16 logit has three digits, which would tie answers that the model tells apart.
        exact_N = model.as_logits((packed.hidden_ND[row].float() * model.head[token].float()).sum(1), token)
        return (exact_N - _log_normalisers(model, packed.hidden_ND[used])[place]).clamp(max=0)

    return in_parts(model, read, packed.row, packed.token)


def span_log_probs(model: Model, packed: Packed) -> Tensor:
    """log p(target | prompt), summed over the target's tokens, for each span of a tree."""
    return sum_by_span(target_log_probs(model, packed), packed)


def sum_by_span(per_token: Tensor, packed: Packed) -> Tensor:
    # A product with the membership matrix, since index_add_ sums in no fixed order on CUDA.
    return per_token @ torch.nn.functional.one_hot(packed.span).to(per_token.dtype)


def check_finite(scores: Tensor) -> None:
    if not scores.isfinite().all():
        raise MansuError("The model's scores are not finite. Check its weights, or lower train.learning_rate.")


@torch.no_grad()
def token_log_probs(model: Model, spans: Sequence[Span]) -> list[Tensor]:
    found: dict[int, Tensor] = {}
    for group in track(list(split_trees(spans)), "scoring"):
        scores = target_log_probs(model, run_tree(model, [spans[i] for i in group])).cpu()
        check_finite(scores)
        found.update(zip(group, scores.split([len(spans[i].target) for i in group]), strict=True))
    return [found[i] for i in range(len(spans))]


def log_probs(model: Model, spans: Sequence[Span]) -> list[float]:
    return [float(scores.sum()) for scores in token_log_probs(model, spans)]


def grouped_scores(model: Model, groups: Sequence[Sequence[Span]]) -> list[list[float]]:
    scores = iter(log_probs(model, [span for group in groups for span in group]))
    return [list(islice(scores, len(group))) for group in groups]
