"""Batches as prefix trees, which compute a shared prefix once, or padded, where each sequence needs its own gradient.

Tensor names carry their shape: T tree nodes, N scored tokens, D model width, V vocabulary.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor
from transformers import DynamicCache

from mansu_core.data.prompts import Span, Tokens, common_prefix
from mansu_core.models.model import Model, on_output, recomputed

#: Attention costs the square of a tree's size; near this size that is still small beside the MLPs.
TREE_NODES = 384


@dataclass(frozen=True)
class Packed:
    """The final hidden state of each node that predicts a target token, and who reads which."""

    hidden_ND: Tensor
    #: For each target token of each span, in order: its row of `hidden_ND`, its id, and its span.
    row: Tensor
    token: Tensor
    span: Tensor
    #: The nodes of each span's inputs.
    paths: list[list[int]]


class _FarEnoughError(Exception):
    """Ends a forward pass early."""


def run_tree(
    model: Model,
    spans: Sequence[Span],
    cache: DynamicCache | None = None,
    until: int | None = None,
    whole: bool = False,
) -> Packed:
    """An empty `cache` is filled with every node's keys and values. `until` is a layer whose output is read. A tree
    that is run `whole` takes one pass whatever the micro-batch, so that a hook sees its nodes in order."""
    nodes, paths = prefix_tree(spans)

    def on_device(values: list[int]) -> Tensor:
        return torch.tensor(values, device=model.device)

    read = on_device([node for span, path in zip(spans, paths, strict=True) for node in path[len(span.prompt) - 1 :]])
    used, row = read.unique(return_inverse=True)
    if not model.packs:
        hidden_TD = _one_by_one(model, spans, paths)
    elif cache is None and not whole and len(nodes) > (model.micro_batch or len(nodes)):
        hidden_TD = _by_branches(model, spans, paths, until)
    else:
        hidden_TD = _run_nodes(model, nodes, cache, until)
    return Packed(
        hidden_TD[used],
        row,
        on_device([token for span in spans for token in span.target]),
        on_device([index for index, span in enumerate(spans) for _ in span.target]),
        paths,
    )


def prefix_tree(spans: Sequence[Span]) -> tuple[list[tuple[int, int]], list[list[int]]]:
    """Each node's parent and token, and each span's nodes."""
    nodes: dict[tuple[int, int], int] = {}
    paths: list[list[int]] = []
    for span in spans:
        node, path = -1, []
        for token in span.inputs:
            node = nodes.setdefault((node, token), len(nodes))
            path.append(node)
        paths.append(path)
    return list(nodes), paths


def _run_nodes(model: Model, nodes: list[tuple[int, int]], cache: DynamicCache | None, until: int | None) -> Tensor:
    visible_TT = torch.eye(len(nodes), dtype=torch.bool)
    for node, (parent, _) in enumerate(nodes):
        if parent >= 0:
            visible_TT[node] |= visible_TT[parent]
    visible_TT = visible_TT.to(model.device)
    position_T = visible_TT.sum(1) - 1
    return run_until(
        model,
        until,
        input_ids=torch.tensor([[token for _, token in nodes]], device=model.device),
        position_ids=position_T[None],
        attention_mask=_attention_mask(model, visible_TT, position_T),
        past_key_values=cache,
        use_cache=cache is not None,
    )[0]


def _by_branches(model: Model, spans: Sequence[Span], paths: list[list[int]], until: int | None) -> Tensor:
    """Gradient accumulation for any loss: each micro-batch is run again, alone, when the backward pass reaches it."""
    assert model.micro_batch
    parts: list[Tensor] = []
    places: dict[int, int] = {}
    for group in split_trees(spans, model.micro_batch):
        nodes, own_paths = prefix_tree([spans[index] for index in group])
        start = sum(map(len, parts))
        for index, own_path in zip(group, own_paths, strict=True):
            places |= {node: start + own for node, own in zip(paths[index], own_path, strict=True)}
        parts.append(recomputed(_run_nodes, model, nodes, None, until))
    return torch.cat(parts)[[places[node] for node in range(len(places))]]


def _one_by_one(model: Model, spans: Sequence[Span], paths: list[list[int]]) -> Tensor:
    """For a model that takes no mask of a tree."""
    found: dict[int, Tensor] = {}
    for batch in padded_batches(model, range(len(spans)), lambda n: len(spans[n].inputs)):
        ids_BT = padded(model, [spans[n].inputs for n in batch])
        for n, hidden_TD in zip(batch, model.decoder(input_ids=ids_BT, use_cache=False).last_hidden_state, strict=True):
            found.update(zip(paths[n], hidden_TD, strict=False))
    return torch.stack([found[node] for node in range(len(found))])


def in_parts(model: Model, function: Callable[..., Tensor], *tensors_N: Tensor) -> Tensor:
    """For a function of each token's logits, which are too large to hold for more than a micro-batch."""
    if len(tensors_N[0]) <= (size := model.micro_batch or len(tensors_N[0])):
        return function(*tensors_N)
    return torch.cat([recomputed(function, *part) for part in zip(*(t.split(size) for t in tensors_N), strict=True)])


def run_until(model: Model, until: int | None, **inputs: object) -> Tensor:
    """The residual stream after the layer `until`, or else the final hidden states."""
    if until is None:
        return model.decoder(**inputs).last_hidden_state
    seen: list[Tensor] = []

    def stop(output: Tensor) -> None:
        seen.append(output)
        raise _FarEnoughError

    with ExitStack() as stack, suppress(_FarEnoughError):
        on_output(stack, model.blocks[until], stop)
        model.decoder(**inputs)
    return seen[0]


def split_trees(spans: Sequence[Span], limit: int = TREE_NODES) -> Iterator[list[int]]:
    """Indices of `spans`, grouped so that neighbours share prefixes and a tree has about `limit` nodes."""
    group: list[int] = []
    size, previous = 0, Tokens()
    for index in sorted(range(len(spans)), key=lambda i: spans[i].inputs):
        inputs = spans[index].inputs
        shared = common_prefix(previous, inputs)
        # A long prompt is never cut off from its other choices: repeating it would cost more.
        if group and size + len(inputs) - shared > max(limit, 2 * shared):
            yield group
            group, size, shared = [], 0, 0
        group.append(index)
        size, previous = size + len(inputs) - shared, inputs
    if group:
        yield group


def _attention_mask(model: Model, visible_TT: Tensor, position_T: Tensor) -> Tensor | dict[str, Tensor]:
    """transformers takes a 4-D mask as it is, so a sliding window has to be drawn into it here."""

    def additive(visible: Tensor) -> Tensor:
        blocked = torch.zeros_like(visible, dtype=model.head.dtype)
        return blocked.masked_fill(~visible, torch.finfo(blocked.dtype).min)[None, None]

    window = getattr(model.config, "sliding_window", None)
    if not window:
        return additive(visible_TT)
    sliding = additive(visible_TT & (position_T[:, None] - position_T[None] < window))
    if not getattr(model.config, "layer_types", None):
        return sliding
    return {"full_attention": additive(visible_TT), "sliding_attention": sliding}


T = TypeVar("T")
BATCH_TOKENS = 512


def padded(model: Model, sequences: Sequence[Tokens]) -> Tensor:
    """Padding on the right needs no mask: no real token attends to it, and no gradient reaches it."""
    width = max(map(len, sequences))
    return torch.tensor([tokens + (0,) * (width - len(tokens)) for tokens in sequences], device=model.device)


def padded_batches(model: Model, values: Sequence[T], length: Callable[[T], int], limit: int = 0) -> list[list[T]]:
    """In order, each with as many as fit in `limit` tokens, padding included. The default suits a backward pass."""
    limit, width = limit or min(BATCH_TOKENS, model.micro_batch or BATCH_TOKENS), 0
    batches: list[list[T]] = []
    for value in values:
        width = max(width, length(value))
        if not batches or (len(batches[-1]) + 1) * width > limit:
            batches.append([])
            width = length(value)
        batches[-1].append(value)
    return batches
