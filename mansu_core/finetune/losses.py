"""The losses that the baselines of `unlearn` and of `revoke` share. Importing this does not import torch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

NPO_BETA = 0.1
#: The norm of RMU's target, in typical norms of the residual stream, and the weight of its retain term.
RMU_STRENGTH, RMU_RETAIN_WEIGHT = 2.0, 10.0


def npo(log_p: "Tensor", reference_log_p: "Tensor", beta: float = NPO_BETA) -> "Tensor":
    """−(2/β)·log σ(−β·log(p/p_ref))"""
    from torch.nn.functional import logsigmoid

    return -(2 / beta) * logsigmoid(-beta * (log_p - reference_log_p)).mean()


def rmu(hidden_ND: "Tensor", direction_D: "Tensor", unit: "Tensor", strength: float = RMU_STRENGTH) -> "Tensor":
    """RMU's forget loss. Its retain loss is the `squared_distance` from the original's activations."""
    target_D = strength * unit * (direction_D / direction_D.norm(dim=0)).to(hidden_ND.device)
    return squared_distance(hidden_ND, target_D, unit)


def squared_distance(hidden_ND: "Tensor", target_ND: "Tensor", unit: "Tensor") -> "Tensor":
    """`unit` is a typical norm of the residual stream, so that one strength carries between models and layers."""
    return ((hidden_ND.float() - target_ND) / unit).square().sum(-1).mean()
