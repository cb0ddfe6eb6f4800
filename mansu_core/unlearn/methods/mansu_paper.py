"""MANSU as it was published (arXiv:2605.15138): gradient ascent in the circuit, and then a magnitude floor."""

from mansu_core.unlearn.method import Defaults, Method, from_loss
from mansu_core.unlearn.methods.ga import ascent

METHOD = Method(
    "mansu-paper",
    Defaults(30, 1e-6, 8, 200.0, "kl", floor="tensor"),
    from_loss(ascent),
    weights=None,
    epochs=(0, 0),
    at_subject=False,
    selects_before_floor=True,
)
