"""Make a language model forget something, and show whether the forgetting holds in 4 bits."""

from mansu.api import RevokeResult, UnlearnResult, results, revoke, sweep, unlearn
from mansu.config import RevokeConfig, UnlearnConfig
from mansu_core.errors import InputError, MansuError

__all__ = [
    "InputError",
    "MansuError",
    "RevokeConfig",
    "RevokeResult",
    "UnlearnConfig",
    "UnlearnResult",
    "results",
    "revoke",
    "sweep",
    "unlearn",
]
