"""Where a job computes, and how much memory there is."""

from pathlib import Path

import psutil
import torch

from mansu.config import JobConfig
from mansu_core.errors import InputError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def choose_device(config: JobConfig) -> tuple[str, str]:
    device = config.device
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no device {device}: torch sees {torch.cuda.device_count()} CUDA devices.")
    if config.compute_dtype != "auto":
        return device, config.compute_dtype
    # Most CPUs have no BF16 units, and compute several times faster in float32.
    return device, "bfloat16" if device != "cpu" and torch.cuda.is_bf16_supported() else "float32"


def memory_of(device: str) -> float:
    """In GB, whatever other programs are using of it now."""
    if device != "cpu":
        return torch.cuda.get_device_properties(device).total_memory / 1e9
    total = psutil.virtual_memory().total
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else ""
    return min(total, int(limit) if limit.isdigit() else total) / 1e9
