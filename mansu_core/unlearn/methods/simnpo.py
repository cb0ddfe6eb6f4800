"""SimNPO (arXiv:2410.07163), which is NPO without a reference model."""

from typing import TYPE_CHECKING

from mansu_core.unlearn.method import Answers, Defaults, Method, from_loss

if TYPE_CHECKING:
    from torch import Tensor


def simnpo(answers: Answers) -> "Tensor":
    """−(2/β)·log σ(β·(per-token NLL − margin))"""
    from torch.nn.functional import logsigmoid

    beta, nll_B = answers.strength, -answers.log_probs_B / answers.lengths_B
    return -(2 / beta) * logsigmoid(beta * (nll_B - answers.margin)).mean()


METHOD = Method("simnpo", Defaults(20, 3e-5, 8, 1.0, "nll", 2.5), from_loss(simnpo), keys=("margin",))
