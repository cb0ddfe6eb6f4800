"""The torch settings under which the same inputs give the same bits, as a resume and a replayed trace need."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from mansu_core.errors import MansuError

#: Without cuDNN's, which can give NaN gradients under a mask on Hopper (pytorch#196678).
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
REFUSAL = " does not have a deterministic implementation"


@contextmanager
def deterministic() -> Iterator[None]:
    """The caller's own settings are put back afterwards."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True)
    # Nothing here reads a tensor before writing it, and filling each new one takes time.
    memory: Any = torch.utils.deterministic
    filling, memory.fill_uninitialized_memory = memory.fill_uninitialized_memory, False
    try:
        with sdpa_kernel(ATTENTION):
            yield
    except RuntimeError as error:
        if REFUSAL not in str(error):
            raise
        raise MansuError(f"torch's {str(error).partition(REFUSAL)[0]}{REFUSAL} on this device.") from None
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])
        memory.fill_uninitialized_memory = filling
