"""Short windows of text, and their hidden states below the edit, which are computed once.

Shapes: W windows, T tokens, D model width.
"""

import random
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from mansu_core.data.prompts import Tokens
from mansu_core.models.batching import BATCH_TOKENS, run_until
from mansu_core.models.model import Model, on_output
from mansu_core.progress import track

#: The tokens of a window. The edit must tell the topic from as little as a question has.
WINDOW = 32


def cut_windows(texts: Iterable[Tokens], opening: Tokens, size: int, most: int, rng: random.Random) -> Tensor:
    """(W, T) token ids, cut from the texts end to end. Each text has the `opening`, and each window is given it."""
    tokens, room = list(chain.from_iterable(text[len(opening) :] for text in texts)), size - len(opening)
    starts = range(0, max(1, len(tokens) - room + 1), room)
    tokens *= -(-room // len(tokens))
    return torch.tensor([[*opening, *tokens[at : at + room]] for at in rng.sample(starts, min(most, len(starts)))])


class Windows(NamedTuple):
    """Their tokens, what enters the first edited layer, and what leaves the last in the original. All on the CPU."""

    ids_WT: Tensor
    input_WTD: Tensor
    output_WTD: Tensor


@torch.no_grad()
def read_windows(model: Model, ids_WT: Tensor, first: int, last: int) -> Windows:
    inputs, outputs = list[Tensor](), []
    with ExitStack() as stack:
        on_output(stack, model.blocks[max(0, first - 1)], lambda states: inputs.append(states.cpu()))
        for batch in track(ids_WT.to(model.device).split(BATCH_TOKENS // ids_WT.shape[1]), "reading the corpus"):
            outputs.append(run_until(model, last, input_ids=batch, use_cache=False).cpu())
    return Windows(ids_WT, torch.cat(inputs), torch.cat(outputs))


def run_edited_layers(model: Model, windows: Windows, layers: Sequence[int]) -> Tensor:
    """The blocks below them are not run. Each gives back the cached state."""
    input_WTD = windows.input_WTD.to(model.device)
    with ExitStack() as stack:
        for block in model.blocks[: layers[0]]:
            stack.callback(setattr, block, "forward", block.forward)
            block.forward = lambda *_, **__: input_WTD
        return run_until(model, layers[-1], input_ids=windows.ids_WT.to(model.device), use_cache=False)
