"""Prompts that are computed once, as keys and values from which a batch goes on.

Shapes: B prompts, T positions, D model width.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from mansu_core.data.prompts import Span, Tokens
from mansu_core.models.batching import run_tree, split_trees
from mansu_core.models.model import Model
from mansu_core.models.scoring import check_finite, span_log_probs


@dataclass
class Continuations:
    """Spans that are scored in the pass that reads their prompt, which would otherwise be computed twice."""

    #: By prompt.
    waiting: dict[Tokens, list[Span]]
    scores: dict[Span, float] = field(default_factory=dict)


@torch.no_grad()
def read_prompts(
    model: Model, prompts: Sequence[Tokens], along: Continuations | None = None
) -> tuple[Tensor, Tensor, DynamicCache]:
    """Compute shared prefixes once, as trees, then lay the keys and values out as a batch padded on the left."""
    spans, width = [Span(prompt, (0,)) for prompt in prompts], max(map(len, prompts))
    spans += [span for prompt in prompts for span in along.waiting.pop(prompt, ())] if along else []
    last: dict[int, Tensor] = {}
    nodes_BT = torch.full((len(prompts), width), -1)
    trees: list[DynamicCache] = []
    for group in split_trees(spans):
        earlier = sum(tree.get_seq_length() for tree in trees)
        packed = run_tree(model, [spans[i] for i in group], tree := DynamicCache())
        if along and max(group) >= len(prompts):
            check_finite(scores := span_log_probs(model, packed))
            along.scores.update(zip((spans[i] for i in group), scores.tolist(), strict=True))
        paths = {
            index: (n, path)
            for n, (index, path) in enumerate(zip(group, packed.paths, strict=True))
            if index < len(prompts)
        }
        # Only the prompts' keys and values are kept.
        places = {
            node: place for place, node in enumerate(sorted({node for _, path in paths.values() for node in path}))
        }
        for index, (n, path) in paths.items():
            last[index] = packed.hidden_ND[packed.row[packed.span == n][0]]
            nodes_BT[index, -len(path) :] = earlier + torch.tensor([places[node] for node in path])
        if paths:
            layer: Any
            for layer in tree.layers:
                layer.keys, layer.values = layer.keys[:, :, list(places)], layer.values[:, :, list(places)]
            trees.append(tree)
    nodes_BT, cache = nodes_BT.to(model.device), DynamicCache(config=model.config)
    for number, layers in enumerate(zip(*(tree.layers for tree in trees), strict=True)):
        keys, values = (
            torch.cat([getattr(layer, part)[0] for layer in layers], dim=1)[:, nodes_BT].transpose(0, 1)
            for part in ("keys", "values")
        )
        cache.update(keys, values, number)
    return torch.stack([last[index] for index in range(len(prompts))]), (nodes_BT >= 0).long(), cache


class _Unchanging(DynamicCache):
    """It forgets each pass, so that any number can start from it."""

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        own: Any = self.layers[layer]
        return torch.cat([own.keys, keys], dim=2), torch.cat([own.values, values], dim=2)


def following(model: Model, prefixes: Sequence[Tokens], width: int) -> dict[str, Any]:
    """The decoder's arguments for `width` more tokens after each prefix. None may be empty, unless all are."""
    if not any(prefixes):
        return {}
    _, mask_BT, filled = read_prompts(model, prefixes)
    cache = _Unchanging(config=model.config)
    cache.layers = filled.layers
    return {
        "past_key_values": cache,
        "attention_mask": torch.nn.functional.pad(mask_BT, (0, width), value=1),
        "position_ids": mask_BT.sum(1, keepdim=True) + torch.arange(width, device=model.device),
    }
