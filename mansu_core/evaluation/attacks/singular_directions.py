"""Removing top singular directions from each matrix: W − Σ σ u vᵀ. A large edit of low rank is among them."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.tampering import Rule, uses
from mansu_core.evaluation.targets import Attack, Target, Watch

#: The directions of each matrix that may go.
RANK = 4
#: By whether `attacks` is full.
RULES = {
    False: (Rule(0.003, 1000), Rule(0.001, 3)),
    True: (Rule(0.003, 1000), Rule(0.001, 3), Rule(0, 2), Rule(0.006, 4)),
}


def top_directions(matrix_OI: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """u as (out, rank), and σ v as (in, rank)."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        u_OR, sizes_R, v_IR = torch.svd_lowrank(matrix_OI.float(), q=min(rank + 4, *matrix_OI.shape), niter=3)
    return u_OR[:, :rank], (v_IR * sizes_R)[:, :rank]


def _less(u_OR: Tensor, v_IR: Tensor, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output - (inputs[0] @ v_IR.to(output)) @ u_OR.T.to(output)


def run(examiner: Examiner, target: Target, watch: Watch) -> None:
    model = examiner.model
    directions = {name: top_directions(model.matrix(name), RANK) for name in model.quantizable()}
    used = uses(examiner, target, lambda name, x_TI: x_TI @ directions[name][1])
    for rule in RULES[examiner.full]:
        gone = {name: gone_R for name, use in used.items() if (gone_R := rule.chooses(*use)).any()}
        with ExitStack() as stack:
            for name, gone_R in gone.items():
                u_OR, v_IR = directions[name]
                hook = partial(_less, u_OR[:, gone_R], v_IR[:, gone_R])
                stack.callback(model.module(name).register_forward_hook(hook).remove)
            watch(rule._asdict(), target.watched)


ATTACK = Attack(
    "singular_directions",
    "weights",
    "once top singular directions are removed",
    "The edit is a few large directions, which can be subtracted. Lower its rate, or keep the weights private.",
    run,
)
