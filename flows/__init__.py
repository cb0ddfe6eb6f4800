"""Make a language model forget something, and show whether the forgetting holds in 4 bits."""

from mansu.api import AuditResult, RevokeResult, UnlearnResult, audit, results, revoke, sweep, unlearn
from mansu.jobs.audit.config import AuditConfig
from mansu.jobs.revoke.config import RevokeConfig
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu_core.errors import InputError, MansuError
from mansu_core.unlearn.method import Answers, Defaults, Method, Predictions, from_logits, from_loss

__all__ = [
    "Answers",
    "AuditConfig",
    "AuditResult",
    "Defaults",
    "InputError",
    "MansuError",
    "Method",
    "Predictions",
    "RevokeConfig",
    "RevokeResult",
    "UnlearnConfig",
    "UnlearnResult",
    "audit",
    "from_logits",
    "from_loss",
    "results",
    "revoke",
    "sweep",
    "unlearn",
]
