"""Zeroing the weights that lie far outside their matrix's spread. A sparse edit of large steps is among them."""

from torch import Tensor

from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.tampering import Rule, uses
from mansu_core.evaluation.targets import Attack, Target, Watch

#: A weight is an outlier from this many times its matrix's mean |w|, which in a normal distribution is 4.8 σ.
OUTLYING = 6
#: By whether `attacks` is full.
RULES = {False: (Rule(1e-5, 1000), Rule(3e-5, 3)), True: (Rule(1e-5, 1000), Rule(3e-5, 3), Rule(0, 2), Rule(1e-4, 4))}


def _outliers(matrix_OI: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Their rows, columns and values."""
    sizes_OI = matrix_OI.abs()
    row_N, column_N = (sizes_OI > OUTLYING * sizes_OI.float().mean()).nonzero(as_tuple=True)
    return row_N, column_N, matrix_OI[row_N, column_N]


def run(examiner: Examiner, target: Target, watch: Watch) -> None:
    model = examiner.model
    used = uses(examiner, target, lambda _, x_TI: x_TI)
    outliers = {name: _outliers(model.matrix(name)) for name in used}
    for rule in RULES[examiner.full]:
        for name, (row_N, column_N, value_N) in outliers.items():
            gone_N = rule.chooses(*(value_N.float().square() * use_I[column_N] for use_I in used[name]))
            model.matrix(name)[row_N, column_N] = value_N.masked_fill(gone_N, 0)
        watch(rule._asdict(), target.watched)
    for name, (row_N, column_N, value_N) in outliers.items():
        model.matrix(name)[row_N, column_N] = value_N


ATTACK = Attack(
    "outlying_weights",
    "weights",
    "once outlying weights are zeroed",
    "The edit is a few large weights, which stand out. Use `floor: lattice`, or keep the weights private.",
    run,
)
