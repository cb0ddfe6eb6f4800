"""The forms in which a model is deployed. All quantizing is done by bitsandbytes itself."""

from typing import Any

import torch
from bitsandbytes.functional import dequantize_4bit, get_4bit_type, quantize_4bit
from torch import Tensor

from mansu_core.model import Model

BLOCK = 64


def quantize(matrix: Tensor, kind: str) -> tuple[Tensor, Any]:
    """Packed codes and their state, in blocks of 64 with no double quantization."""
    return quantize_4bit(matrix.contiguous(), blocksize=BLOCK, quant_type=kind, compress_statistics=False)


def dequantize(packed: tuple[Tensor, Any]) -> Tensor:
    return dequantize_4bit(*packed)


def nf4_codes(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Each weight's NF4 code (0 to 15, in rising order of value) and each block's scale."""
    packed, state = quantize(matrix, "nf4")
    codes = torch.stack([packed.flatten() >> 4, packed.flatten() & 15], dim=1).flatten()
    return codes[: matrix.numel()].view(matrix.shape), state.absmax


def as_deployed(matrix: Tensor, precision: str, dtype: torch.dtype) -> Tensor:
    matrix = matrix.bfloat16().to(dtype)
    return matrix if precision == "bf16" else dequantize(quantize(matrix, precision))


def nearest_level(values: Tensor, scale: Tensor, kind: str) -> Tensor:
    """What single weights become in blocks whose scales are known, without quantizing the whole matrix again."""
    levels = get_4bit_type(kind, device=values.device).sort().values
    return levels[torch.bucketize(values.float() / scale, (levels[1:] + levels[:-1]) / 2)] * scale


def deploy(model: Model, precision: str) -> None:
    """Overwrite the weights with the values that they have once loaded in `precision`."""
    for parameter in model.hf.parameters():
        parameter.data.copy_(parameter.data.bfloat16())
    if precision != "bf16":
        for name in model.quantizable():
            model.matrix(name).copy_(as_deployed(model.matrix(name), precision, model.head.dtype))
