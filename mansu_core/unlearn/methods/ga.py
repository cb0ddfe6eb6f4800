"""Gradient ascent on the forget answers."""

from typing import TYPE_CHECKING

from mansu_core.unlearn.method import Answers, Defaults, Method, from_loss

if TYPE_CHECKING:
    from torch import Tensor


def ascent(answers: Answers) -> "Tensor":
    """−NLL, for each token"""
    return answers.token_log_probs_N.mean()


METHOD = Method("ga", Defaults(20, 1e-5, 8, 0.0, "nll"), from_loss(ascent))
