"""RepSelect (arXiv:2606.17168): one gradient on the forget rows, less the directions that most of them share."""

from mansu_core.lazy import deferred
from mansu_core.unlearn.method import Defaults, Method

METHOD = Method(
    "repselect",
    Defaults(10, 0.05, 8, 0.0),
    deferred("mansu_core.unlearn.objectives.collapsed_gradient:CollapsedGradient"),
    lambda layout, depth, _: layout.circuit_weights(range(depth)),
    epochs=(0, 0),
    plain_descent=True,
)
