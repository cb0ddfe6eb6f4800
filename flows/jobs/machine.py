"""Where a job computes, and how much memory there is."""

import os
import re
from pathlib import Path

import psutil
import torch

from mansu.config import DEVICE, JobConfig
from mansu_core.errors import InputError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
DEVICE_FILES = Path("/dev")
BF16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16")
NARROWEST = 256


def has_gpu() -> bool:
    """Whether this process has been given one, usable or not."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return torch.cuda.is_available() or (not hidden and any(DEVICE_FILES.glob("nvidia[0-9]*")))


def check_gpu(device: str) -> None:
    if torch.cuda.is_available() and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no device {device}: torch sees {torch.cuda.device_count()} CUDA devices.")
    try:
        torch.ones(2, device=device).sum().item()
    except (RuntimeError, AssertionError) as error:
        if not has_gpu():
            raise InputError(f"There is no device {device}: torch sees 0 CUDA devices.") from None
        mend = (
            f"This torch needs an NVIDIA driver for CUDA {torch.version.cuda}: update the driver, or install a build "
            "of torch for the CUDA version that `nvidia-smi` shows."
            if torch.version.cuda
            else "Install a build of torch for CUDA."
        )
        raise InputError(
            f"This machine has a GPU that torch cannot use ({str(error).splitlines()[0].rstrip('.')}). {mend} "
            "To compute on the CPU, set `device=cpu`."
        ) from None


def usable_device(wanted: str) -> str:
    device = (os.environ.get("MANSU_DEVICE") or wanted) if wanted == "auto" else wanted
    if not re.fullmatch(DEVICE, device):
        raise InputError(f"MANSU_DEVICE is `{device}`, and must be auto, cpu, cuda or cuda:N.")
    if device == "auto":
        device = "cuda" if has_gpu() else "cpu"
    if device != "cpu":
        check_gpu(device)
    return device


def choose_device(config: JobConfig) -> tuple[str, str]:
    """The device, and the dtype to train in."""
    device = usable_device(config.device)
    if config.compute_dtype != "auto":
        return device, config.compute_dtype
    return device, "bfloat16" if device != "cpu" and torch.cuda.is_bf16_supported() else "float32"


def dtype_for_tests(config: JobConfig, device: str, width: int) -> str | None:
    """A tested model's weights are rounded to BF16 anyway, so a CPU with instructions for that may as well use them.
    Without those BF16 is several times slower than float32, and a model of a small `width` gains nothing from it."""
    fast = device == "cpu" and any(map(torch.cpu.get_capabilities().get, BF16_INSTRUCTIONS))
    return "bfloat16" if config.compute_dtype == "auto" and fast and width >= NARROWEST else None


def memory_of(device: str) -> float:
    """In GB, whatever other programs are using of it now."""
    if device != "cpu":
        return torch.cuda.get_device_properties(device).total_memory / 1e9
    total = psutil.virtual_memory().total
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else ""
    return min(total, int(limit) if limit.isdigit() else total) / 1e9
