"""The default method. docs/methods.md says where it departs from the paper, and why."""

from typing import TYPE_CHECKING

from mansu_core.unlearn.method import Defaults, Method

if TYPE_CHECKING:
    from mansu_core.unlearn.objectives.base import Objective, Setup


def objective(setup: "Setup") -> "Objective":
    from mansu_core.unlearn.objectives.no_lift import NoLift
    from mansu_core.unlearn.objectives.quantile_matching import QuantileMatching

    return (QuantileMatching if setup.rows["forget"][0].free_form else NoLift)(setup)


METHOD = Method(
    "mansu",
    Defaults(48, 0.05, 12, 10.0, floor="lattice"),
    objective,
    weights=None,
    for_facts=(Defaults(24, 0.07, 32, 4.0, floor="lattice"), 24),
    steering=Defaults(300, 0.005, 6, 4.0, floor="lattice"),
    overwrite=Defaults(300, 0.04, 192, 100.0, floor="lattice"),
    augmented=True,
    preconditioned=True,
)
