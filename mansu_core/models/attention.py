"""Attention on short inputs in BF16 on a CPU, where two plain products are several times faster than torch's kernel.

Shapes: B prompts, H heads, G groups of heads that share their keys, T queries, S keys, K head width.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "mansu_products"
#: The most scores that are held at once. Beyond this, torch's kernel saves memory.
SCORES = 2**23


def attend(
    module: nn.Module, query_BHTK: Tensor, key_BGSK: Tensor, value_BGSK: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """softmax(scaling · Q Kᵀ + mask) V"""
    (prompts, heads, queries, width), (_, groups, keys, _) = query_BHTK.shape, key_BGSK.shape
    # Without a mask, only a single query needs no causal one.
    if (mask is None and queries > 1) or options.get("dropout") or prompts * heads * queries * keys > SCORES:
        return sdpa_attention_forward(module, query_BHTK, key_BGSK, value_BGSK, mask, **options)
    grouped = (query_BHTK * (options.get("scaling") or width**-0.5)).reshape(prompts, groups, -1, width)
    scores_BHTS = (grouped @ key_BGSK.mT).view(prompts, heads, queries, keys)
    if mask is not None:
        lowest = torch.finfo(scores_BHTS.dtype).min
        scores_BHTS = (
            scores_BHTS.masked_fill(~mask, lowest) if mask.dtype == torch.bool else scores_BHTS + mask.to(grouped)
        )
    mixed = scores_BHTS.softmax(-1).view(prompts, groups, -1, keys) @ value_BGSK
    return mixed.view(prompts, heads, queries, -1).transpose(1, 2).contiguous(), None


def use_products(hf: Any) -> None:
    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, sdpa_mask)
    hf.set_attn_implementation(NAME)
