"""Make a language model forget something, and show whether the forgetting holds in 4 bits."""

from mansu.api import AuditResult, RevokeResult, UnlearnResult, audit, results, revoke, sweep, unlearn
from mansu.config import AuditConfig, RevokeConfig, UnlearnConfig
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
