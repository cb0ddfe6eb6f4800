"""Make a language model forget something, and show whether the forgetting holds in 4 bits."""

from mansu.api import (
    AuditResult,
    ForgetResult,
    RevokeResult,
    UnlearnResult,
    VerifyResult,
    audit,
    forget,
    redact,
    results,
    revoke,
    sweep,
    unlearn,
    verify,
)
from mansu.jobs.audit.config import AuditConfig
from mansu.jobs.forget.config import ForgetConfig
from mansu.jobs.revoke.config import RevokeConfig
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu_core.errors import InputError, MansuError
from mansu_core.unlearn.method import Answers, Defaults, Method, Predictions, from_logits, from_loss

__all__ = [
    "Answers",
    "AuditConfig",
    "AuditResult",
    "Defaults",
    "ForgetConfig",
    "ForgetResult",
    "InputError",
    "MansuError",
    "Method",
    "Predictions",
    "RevokeConfig",
    "RevokeResult",
    "UnlearnConfig",
    "UnlearnResult",
    "VerifyResult",
    "audit",
    "forget",
    "from_logits",
    "from_loss",
    "redact",
    "results",
    "revoke",
    "sweep",
    "unlearn",
    "verify",
]
