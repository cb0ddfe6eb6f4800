"""Negative preference optimisation (arXiv:2404.05868)."""

from mansu_core.finetune.losses import NPO_BETA, npo
from mansu_core.unlearn.method import Defaults, Method, from_loss

METHOD = Method(
    "npo",
    Defaults(20, 3e-5, 8, 1.0, "nll", NPO_BETA),
    from_loss(lambda a: npo(a.log_probs_B, a.reference_log_probs_B, a.strength), reference=True),
)
