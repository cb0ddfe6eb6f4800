"""Putting a loaded model into a quantization format. Matrices are (out, in)."""

from typing import Any

import torch
from torch import Tensor, nn

from mansu_core.models.model import Model
from mansu_core.quantization import bnb
from mansu_core.quantization.formats import BLOCK, FORMATS, FOUR_BIT, dequantize, quantize_once
from mansu_core.quantization.settings import K_QUANTS, SHIPPED

#: LLM.int8() computes an input feature unquantized once it reaches this size.
OUTLIER = 6.0


def apply_format(model: Model, precision: str, dequantized: bool = False) -> None:
    """Overwrite the weights with the values that they have once loaded in `precision`. A model that is to be fine-tuned
    keeps them `dequantized` on a GPU too, which is what QLoRA computes with."""
    if precision == SHIPPED:
        return
    for parameter in model.hf.parameters():
        parameter.data.copy_(parameter.data.bfloat16())
    if precision in K_QUANTS:
        return _apply_k_quants(model, precision)
    for matrix in model.experts() if precision != "bf16" else ():
        matrix.copy_(FORMATS[precision](matrix).values)
    for name in model.quantizable() if precision != "bf16" else ():
        install(model, name, model.matrix(name), precision, dequantized)
        if precision == "int8":
            model.module(name).register_forward_pre_hook(_int8_inputs)


def _apply_k_quants(model: Model, kind: str) -> None:
    """These quantize the embeddings and the head too."""
    from mansu_core.quantization.k_quants import through_llama_cpp

    layout, config, embedding = model.layout, model.config, model.decoder.get_input_embeddings().weight
    attention = (
        ["attn_qkv"] if len(layout.attention_in) == 1 else [f"attn_{n.split('.')[-1][0]}" for n in layout.attention_in]
    )
    roles = [*attention, "attn_output", *["ffn_gate", "ffn_up", "ffn_down"][-len(layout.mlp_matrices) :]]
    matrices = {"token_embd.weight": embedding.data} | (
        {} if model.head is embedding else {"output.weight": model.head.data}
    )
    for layer in range(len(model.blocks)):
        for role, name in zip(roles, layout.linear_weights([layer]), strict=True):
            matrices[f"blk.{layer}.{role}.weight"] = model.matrix(name)
    heads = config.num_attention_heads
    for name, values in through_llama_cpp(
        matrices, len(model.blocks), heads, getattr(config, "num_key_value_heads", heads), kind
    ):
        matrices[name].copy_(values)


def install(model: Model, name: str, matrix: Tensor, precision: str, dequantized: bool = False) -> None:
    """Quantize one matrix. A GPU gets a real 4-bit layer, and a CPU its dequantized values, which is faster there."""
    matrix = matrix.bfloat16().to(model.device, model.head.dtype)
    if precision in FOUR_BIT and matrix.is_cuda and not dequantized:
        use_real_layer(model, name, matrix, precision)
    elif precision in FOUR_BIT:
        model.matrix(name).copy_(dequantize(quantize_once(name, matrix, precision)))
    else:
        model.matrix(name).copy_(matrix if precision == "bf16" else FORMATS[precision](matrix).values)


def use_real_layer(model: Model, name: str, matrix: Tensor, precision: str) -> None:
    kind, _, double = precision.partition("-")
    form: dict[str, Any] = {"quant_type": kind, "compress_statistics": bool(double)}
    layer = bnb.nn.Linear4bit(
        matrix.shape[1], len(matrix), bias=False, compute_dtype=matrix.dtype, device="meta", **form
    )
    # It is quantized by being moved to a device. Given its `module`, it would keep that alive in a cycle.
    weight: Any = bnb.nn.Params4bit(matrix.contiguous(), blocksize=BLOCK, **form)
    layer.weight = weight.to(matrix.device)
    layer.quant_state = layer.weight.quant_state
    layer.bias = model.module(name).bias
    model.decoder.set_submodule(name.removesuffix(".weight"), layer.eval())


def _int8_inputs(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    """LLM.int8() rounds each token's features too, but for those that are outliers anywhere in the batch."""
    x_TI = inputs[0].flatten(0, -2)
    codes, absmax_T, outliers = bnb.functional.int8_vectorwise_quant(x_TI.to(torch.float16, copy=True), OUTLIER)
    rounded = (codes * (absmax_T / 127)[:, None]).to(x_TI.dtype)
    if outliers is not None:
        rounded[:, outliers] = x_TI[:, outliers]
    return rounded.view(inputs[0].shape)
