"""Greedy and sampled decoding, free of the penalties that a model's own generation config may add."""

from collections.abc import Callable, Sequence

import torch
from transformers import DynamicCache

from mansu_core.model import Model
from mansu_core.packing import Tokens
from mansu_core.progress import track

BATCH = 96


@torch.no_grad()
def generate(
    model: Model,
    prompts: Sequence[Tokens],
    max_tokens: int,
    done: Callable[[int, list[int]], bool],
    temperature: float = 0.0,
    seed: int = 0,
) -> list[Tokens]:
    """Continue each prompt until `done(its index, its new tokens)`; finished prompts leave the batch."""
    generator = torch.Generator(model.device).manual_seed(seed)
    outputs: list[list[int]] = [[] for _ in prompts]
    order = sorted(range(len(prompts)), key=lambda i: len(prompts[i]))
    for start in track(range(0, len(order), BATCH), "generating"):
        live = order[start : start + BATCH]
        width = len(prompts[live[-1]])
        padding = [width - len(prompts[i]) for i in live]
        ids_BT = torch.tensor([(0,) * n + prompts[i] for n, i in zip(padding, live, strict=True)], device=model.device)
        mask_BT = torch.tensor([[0] * n + [1] * (width - n) for n in padding], device=model.device)
        cache = DynamicCache(config=model.config)
        for _ in range(max_tokens):
            position_BT = (mask_BT.cumsum(1) - 1).clamp(min=0)[:, -ids_BT.shape[1] :]
            hidden_BTD = model.decoder(
                input_ids=ids_BT,
                attention_mask=mask_BT,
                position_ids=position_BT,
                past_key_values=cache,
                use_cache=True,
            ).last_hidden_state
            logits_BV = model.logits(hidden_BTD[:, -1])
            if temperature:
                cumulative_BV = (logits_BV / temperature).softmax(-1).cumsum(-1)
                draw_B1 = torch.rand(len(live), 1, generator=generator, device=model.device) * cumulative_BV[:, -1:]
                next_B = torch.searchsorted(cumulative_BV, draw_B1)[:, 0]
            else:
                next_B = logits_BV.argmax(-1)
            for index, token in zip(live, next_B.tolist(), strict=True):
                outputs[index].append(token)
            keep = [row for row, index in enumerate(live) if not done(index, outputs[index])]
            if not keep:
                break
            if len(keep) < len(live):
                cache.batch_select_indices(torch.tensor(keep, device=model.device))
            live = [live[row] for row in keep]
            ids_BT = next_B[keep, None]
            mask_BT = torch.cat([mask_BT[keep], torch.ones_like(ids_BT)], dim=1)
    return [tuple(tokens) for tokens in outputs]
