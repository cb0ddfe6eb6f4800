"""Weighted gradient ascent (arXiv:2502.19301), which eases off as a token becomes unlikely."""

from typing import TYPE_CHECKING

from mansu_core.unlearn.method import Answers, Defaults, Method, from_loss

if TYPE_CHECKING:
    from torch import Tensor


def weighted_ascent(answers: Answers) -> "Tensor":
    """p^β·log p for each token, where no gradient passes through the weight"""
    scores_N = answers.token_log_probs_N
    return ((answers.strength * scores_N.detach()).exp() * scores_N).mean()


METHOD = Method("wga", Defaults(20, 1e-5, 8, 1.0, "nll", 1.0), from_loss(weighted_ascent))
