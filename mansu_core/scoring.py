"""Log-likelihoods of continuations."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mansu_core.model import Model
from mansu_core.packing import Packed, Span, run_tree, split_trees
from mansu_core.progress import track


def span_log_probs(model: Model, packed: Packed) -> Tensor:
    """log p(target | prompt), summed over the target's tokens, for each span of a tree."""
    per_token = model.logits(packed.hidden_ND).log_softmax(-1)[packed.row, packed.token]
    # A product with the membership matrix, since index_add_ sums in no fixed order on CUDA.
    return per_token @ torch.nn.functional.one_hot(packed.span).to(per_token.dtype)


@torch.no_grad()
def log_probs(model: Model, spans: Sequence[Span]) -> list[float]:
    scores = torch.zeros(len(spans))
    for group in track(list(split_trees(spans)), "scoring"):
        scores[group] = span_log_probs(model, run_tree(model, [spans[i] for i in group])).cpu()
    return scores.tolist()
