"""Make a language model forget something, and show whether the forgetting holds in 4 bits."""

from mansu.api import AuditResult, RevokeResult, UnlearnResult, audit, results, revoke, sweep, unlearn
from mansu.jobs.audit.config import AuditConfig
from mansu.jobs.revoke.config import RevokeConfig
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu_core.errors import InputError, MansuError

__all__ = [
    "AuditConfig",
    "AuditResult",
    "InputError",
    "MansuError",
    "RevokeConfig",
    "RevokeResult",
    "UnlearnConfig",
    "UnlearnResult",
    "audit",
    "results",
    "revoke",
    "sweep",
    "unlearn",
]
