"""UNDIAL (arXiv:2402.10052), which distils from the original with the answer's logit lowered."""

from typing import TYPE_CHECKING

from mansu_core.unlearn.method import Defaults, Method, Predictions, from_logits

if TYPE_CHECKING:
    from torch import Tensor


def undial(predictions: Predictions) -> "Tensor":
    """The cross-entropy with softmax(the original's logits − β at the answer's token)"""
    logits_NV, reference_NV, tokens_N, beta = predictions
    lowered_NV = reference_NV.scatter_add(1, tokens_N[:, None], reference_NV.new_full((len(tokens_N), 1), -beta))
    return -(lowered_NV.softmax(-1) * logits_NV.log_softmax(-1)).sum(-1)


METHOD = Method("undial", Defaults(20, 1e-4, 8, 0.0, "nll", 10.0), from_logits(undial), epochs=(10, 10))
