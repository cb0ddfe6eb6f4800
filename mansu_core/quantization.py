"""The forms in which a model is deployed. bitsandbytes and gguf do their own quantizing. Matrices are (out, in)."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from bitsandbytes.functional import dequantize_4bit, get_4bit_type, int8_vectorwise_quant, quantize_4bit
from torch import Tensor, nn

from mansu_core.model import Model

BLOCK = 64
#: Group-wise INT4's group, as GPTQ and AWQ usually have it.
GROUP = 128
#: LLM.int8() computes an input feature unquantized once it reaches this size.
OUTLIER = 6.0


class Quantized(NamedTuple):
    """Each is shaped like the matrix."""

    values: Tensor
    codes: Tensor
    #: The width of each weight's bin.
    widths: Tensor


def quantize(matrix: Tensor, kind: str) -> tuple[Tensor, Any]:
    """bitsandbytes' packed codes and their state, in blocks of 64."""
    kind, _, double = kind.partition("-")
    return quantize_4bit(matrix.contiguous(), blocksize=BLOCK, quant_type=kind, compress_statistics=bool(double))


def dequantize(packed: tuple[Tensor, Any]) -> Tensor:
    return dequantize_4bit(*packed)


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
    codes, absmax_O, _ = int8_vectorwise_quant(matrix.half().contiguous())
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
    **{kind: partial(_four_bit, kind) for kind in ("nf4", "fp4", "nf4-dq")},
    **{kind: partial(_gguf, kind) for kind in ("q4_0", "q8_0")},
    "int8": _int8,
    "int4": _int4,
}


def as_deployed(matrix: Tensor, precision: str, dtype: torch.dtype) -> Tensor:
    matrix = matrix.bfloat16().to(dtype)
    if precision in ("nf4", "fp4", "nf4-dq"):
        return dequantize(quantize(matrix, precision))
    return matrix if precision == "bf16" else FORMATS[precision](matrix).values.to(dtype)


def nearest_level(values: Tensor, scale: Tensor, kind: str) -> Tensor:
    """What single weights become in blocks whose scales are known, without quantizing the whole matrix again."""
    levels = get_4bit_type(kind, device=values.device).sort().values
    return levels[torch.bucketize(values.float() / scale, (levels[1:] + levels[:-1]) / 2)] * scale


def _int8_inputs(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    """LLM.int8() rounds each token's features too, but for those that are outliers anywhere in the batch."""
    x_TI = inputs[0].flatten(0, -2)
    codes, absmax_T, outliers = int8_vectorwise_quant(x_TI.to(torch.float16, copy=True), OUTLIER)
    rounded = (codes * (absmax_T / 127)[:, None]).to(x_TI.dtype)
    if outliers is not None:
        rounded[:, outliers] = x_TI[:, outliers]
    return rounded.view(inputs[0].shape)


def deploy(model: Model, precision: str) -> None:
    """Overwrite the weights with the values that they have once loaded in `precision`."""
    for parameter in model.hf.parameters():
        parameter.data.copy_(parameter.data.bfloat16())
    if precision != "bf16":
        for name in model.quantizable():
            model.matrix(name).copy_(as_deployed(model.matrix(name), precision, model.head.dtype))
            if precision == "int8":
                model.decoder.get_submodule(name.removesuffix(".weight")).register_forward_pre_hook(_int8_inputs)
