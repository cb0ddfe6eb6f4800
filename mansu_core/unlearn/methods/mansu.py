"""The default method. docs/methods.md says where it departs from the paper, and why."""

from typing import TYPE_CHECKING

from mansu_core.unlearn.method import Defaults, Method

if TYPE_CHECKING:
    from mansu_core.unlearn.objectives.base import Objective, Setup


def objective(setup: "Setup") -> "Objective":
    from mansu_core.unlearn.objectives.quantile_matching import QuantileMatching
    from mansu_core.unlearn.objectives.uniform_target import UniformTarget

    return (QuantileMatching if setup.rows["forget"][0].free_form else UniformTarget)(setup)


METHOD = Method(
    "mansu",
    Defaults(48, 0.05, 12, 10.0, floor="lattice"),
    objective,
    weights=None,
    epochs=(18, 5),
    augmented=True,
    preconditioned=True,
)
