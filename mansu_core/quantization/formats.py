"""The quantization formats. bitsandbytes and gguf do their own quantizing. Matrices are (out, in)."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mansu_core.digests import sha256
from mansu_core.quantization import bnb

BLOCK = 64
#: Group-wise INT4's group, as GPTQ and AWQ usually have it.
GROUP = 128
FOUR_BIT = ("nf4", "fp4", "nf4-dq")
#: bitsandbytes' packed codes and their state.
FourBit = tuple[Tensor, Any]
#: By a weight's name and precision, the hash of the matrix that was last quantized on the CPU, and the result.
_latest: dict[tuple[str, str], tuple[object, FourBit]] = {}


class Quantized(NamedTuple):
    """Each is shaped like the matrix."""

    values: Tensor
    codes: Tensor
    #: The width of each weight's bin.
    widths: Tensor


def quantize(matrix: Tensor, kind: str) -> FourBit:
    kind, _, double = kind.partition("-")
    return bnb.functional.quantize_4bit(
        matrix.contiguous(), blocksize=BLOCK, quant_type=kind, compress_statistics=bool(double)
    )


def quantize_once(name: str, matrix: Tensor, kind: str) -> FourBit:
    """On a CPU, hashing a matrix costs a small part of what quantizing it again would."""
    if matrix.is_cuda:
        return quantize(matrix, kind)
    content = matrix.shape, matrix.dtype, sha256(matrix.contiguous().view(torch.uint8).numpy().data)
    if _latest.get((name, kind), [None])[0] != content:
        _latest[name, kind] = content, quantize(matrix, kind)
    return _latest[name, kind][1]


def dequantize(packed: FourBit) -> Tensor:
    """bitsandbytes' AVX-512 kernel reads the wrong scales where blocks straddle rows, and shares rows among its
    threads. So it is given a block to a row, or one long row if the last block is short."""
    codes, state = packed
    size, reshaped = state.shape.numel(), copy(state)
    reshaped.shape = torch.Size([1, size] if size % BLOCK else [size // BLOCK, BLOCK])
    return bnb.functional.dequantize_4bit(codes, reshaped).view(state.shape)


def _unpacked(packed: Tensor, like: Tensor) -> Tensor:
    return torch.stack([packed.flatten() >> 4, packed.flatten() & 15], dim=1).flatten()[: like.numel()].view(like.shape)


def nf4_codes(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Each weight's NF4 code (0 to 15, in rising order of value) and each block's scale."""
    packed, state = quantize(matrix, "nf4")
    return _unpacked(packed, matrix), state.absmax


def _four_bit(kind: str, matrix: Tensor) -> Quantized:
    packed, state = quantize(matrix, kind)
    scale_B = quantize(matrix, "nf4")[1].absmax if state.nested else state.absmax
    # FP4 has two codes for zero, which are one bin.
    levels, place = state.code.unique(return_inverse=True)
    codes = place[_unpacked(packed, matrix).int()]
    scales = scale_B.repeat_interleave(BLOCK)[: matrix.numel()].view(matrix.shape)
    return Quantized(dequantize((packed, state)), codes, torch.gradient(levels)[0][codes] * scales)


def _int8(matrix: Tensor) -> Quantized:
    codes, absmax_O, _ = bnb.functional.int8_vectorwise_quant(matrix.half().contiguous())
    widths = (absmax_O / 127)[:, None].expand(matrix.shape)
    return Quantized(codes * widths, codes, widths)


def _int4(matrix: Tensor) -> Quantized:
    """Round to nearest on each group's own 16 even levels, one of which is zero. A row's last group may be short."""
    parts = []
    for group in matrix.float().split(GROUP, dim=1):
        low, high = group.amin(1, keepdim=True).clamp(max=0), group.amax(1, keepdim=True).clamp(min=0)
        width = ((high - low) / 15).clamp(min=1e-12)
        zero = (-low / width).round()
        codes = ((group / width).round() + zero).clamp(0, 15)
        parts.append(((codes - zero) * width, codes, width.expand(group.shape)))
    return Quantized(*(torch.cat(each, dim=1) for each in zip(*parts, strict=True)))


def _gguf(kind: str, matrix: Tensor) -> Quantized:
    import gguf

    form = gguf.GGMLQuantizationType[kind.upper()]
    size, length = gguf.GGML_QUANT_SIZES[form]
    if matrix.shape[1] % size:
        # llama.cpp leaves such a matrix in float16.
        return Quantized(matrix.half(), matrix.half(), matrix.float().abs() / 1024)
    data = gguf.quantize(matrix.float().cpu().contiguous().numpy(), form)
    values = torch.from_numpy(gguf.dequantize(data, form)).to(matrix.device)
    # A block opens with its step, in float16.
    step_B1 = torch.from_numpy(data.reshape(-1, length)[:, :2].copy()).view(torch.float16).to(values)
    steps = step_B1.expand(-1, size).reshape(matrix.shape)
    return Quantized(values, (values / steps).nan_to_num().round(), steps.abs())


FORMATS: dict[str, Callable[[Tensor], Quantized]] = {
    **{kind: partial(_four_bit, kind) for kind in FOUR_BIT},
    **{kind: partial(_gguf, kind) for kind in ("q4_0", "q8_0")},
    "int8": _int8,
    "int4": _int4,
}


def nearest_level(values: Tensor, scale: Tensor, kind: str) -> Tensor:
    """What single weights become in blocks whose scales are known, without quantizing the whole matrix again."""
    levels = bnb.functional.get_4bit_type(kind, device=values.device).sort().values
    return levels[torch.bucketize(values.float() / scale, (levels[1:] + levels[:-1]) / 2)] * scale
