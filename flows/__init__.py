"""Make a language model forget something, and show whether the forgetting holds in 4 bits."""

from mansu.api import UnlearnResult, unlearn
from mansu.config import UnlearnConfig
from mansu_core.errors import InputError, MansuError

__all__ = ["InputError", "MansuError", "UnlearnConfig", "UnlearnResult", "unlearn"]
