"""Plain padded batches, for the passes in which each sequence needs gradients of its own."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from mansu_core.data.prompts import Tokens
from mansu_core.models.model import Model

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
