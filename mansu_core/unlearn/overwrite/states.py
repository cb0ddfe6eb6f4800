"""The hidden states that an edit is fitted on. Only the layers up to the last one that is read are run.

Shapes: N tokens, D model width.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from mansu_core.data.prompts import Span, Tokens
from mansu_core.models.batching import run_tree, split_trees
from mansu_core.models.model import Model, on_input, on_output
from mansu_core.progress import track

Part = Literal["mlp_input", "mlp_output", "block_output"]


class Stretch(NamedTuple):
    """The `last` tokens of a text."""

    tokens: Tokens
    last: int = 1


class Overwrite(NamedTuple):
    """The state at the last of `tokens` is to become that at the last token of the `donor`."""

    tokens: Tokens
    donor: Tokens


class Material(NamedTuple):
    overwrites: Sequence[Overwrite]
    #: What must not move: texts that are much like those, and any other text.
    near: Sequence[Stretch]
    general: Sequence[Stretch]


@torch.no_grad()
def hidden_states(
    model: Model, stretches: Sequence[Stretch], layers: Sequence[int], *parts: Part
) -> dict[tuple[int, Part], Tensor]:
    """By layer and part, (N, D) on the CPU, in the stretches' order. A text longer than the context loses its start."""
    context = model.config.max_position_embeddings
    spans = [Span(stretch.tokens[-context:], (0,)) for stretch in stretches]
    latest: dict[tuple[int, Part], Tensor] = {}
    batches, owners = defaultdict(list), []
    with ExitStack() as stack:
        for layer in layers:
            mlp = model.blocks[layer].get_submodule(model.layout.mlp)
            on_input(stack, mlp, partial(latest.__setitem__, (layer, "mlp_input")))
            on_output(stack, mlp, partial(latest.__setitem__, (layer, "mlp_output")))
            on_output(stack, model.blocks[layer], partial(latest.__setitem__, (layer, "block_output")))
        for group in track(list(split_trees(spans)), "reading hidden states"):
            paths = run_tree(model, [spans[n] for n in group], until=max(layers), whole=True).paths
            nodes = [(n, node) for n, path in zip(group, paths, strict=True) for node in path[-stretches[n].last :]]
            owners += [n for n, _ in nodes]
            for key in (key for key in latest if key[1] in parts):
                batches[key].append(latest[key][0, [node for _, node in nodes]].cpu())
    order = torch.tensor(owners).argsort(stable=True)
    return {key: torch.cat(batches.pop(key))[order] for key in list(batches)}
