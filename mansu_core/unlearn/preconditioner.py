"""The preconditioner, measured once before training: a whitener for each matrix, and each layer's learning rate."""

import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mansu_core.data.prompts import Span
from mansu_core.lazy import Lazy
from mansu_core.models.architectures import layer_of
from mansu_core.models.batching import run_tree, split_trees
from mansu_core.models.model import Model, on_input
from mansu_core.progress import track
from mansu_core.quantization.floors import block_scales
from mansu_core.unlearn.objectives.base import Term

#: Added to the inputs' covariance, as a share of its mean eigenvalue.
DAMPING = 0.05
#: A layer that would learn at less than this share of the full rate is left as it is.
SMALLEST_SHARE = 0.05


@torch.no_grad()
def input_whiteners(model: Model, names: Sequence[str], spans: Sequence[Span]) -> Mapping[str, Tensor]:
    """(C + DAMPING·I)⁻¹ for each matrix, where C is the second moment of its inputs' directions on `spans`."""
    moments = {name: torch.zeros((model.matrix(name).shape[1],) * 2, device=model.device) for name in names}

    def add(name: str, x_1TI: Tensor) -> None:
        # Directions only: the first token's inputs are orders of magnitude larger than the rest.
        x_TI = torch.nn.functional.normalize(x_1TI[0].float(), dim=-1)
        moments[name].addmm_(x_TI.T, x_TI)

    with ExitStack() as stack:
        for name in names:
            on_input(stack, model.module(name), partial(add, name))
        for group in track(list(split_trees(spans)), "whitening"):
            run_tree(model, [spans[i] for i in group], until=max(map(layer_of, names)))
    return inverses(moments, DAMPING)


def inverses(moments: dict[str, Tensor], damping: float) -> Mapping[str, Tensor]:
    """Of second moments, which are used up. Each is first scaled to a mean eigenvalue of 1.

    They outweigh the matrices themselves, so they wait in temporary files and are mapped one at a time.
    """
    files = {name: tempfile.TemporaryFile() for name in moments}  # noqa: SIM115
    forms = {name: (moment.shape, moment.device) for name, moment in moments.items()}
    for name, file in files.items():
        moment = moments.pop(name)
        moment /= moment.diagonal().mean().clamp(min=1e-30)
        moment.diagonal().add_(damping)
        # The inverse comes in column order, and is kept so.
        torch.linalg.inv(moment).T.cpu().numpy().tofile(file)

    def read(name: str) -> Tensor:
        shape, device = forms[name]
        return torch.from_numpy(np.memmap(files[name], np.float32, "c", shape=tuple(shape))).T.to(device)

    return Lazy(files, read)


def rate_shares(model: Model, whiteners: Mapping[str, Tensor], terms: Sequence[Term]) -> dict[str, float]:
    """Each matrix's share of the learning rate: its layer's effect over the best layer's, squared.

    The effect is how far `terms` fall for a whitened step of one size. Every weight that changes bin
    adds noise to all other facts, so a layer with little effect would do harm and nothing else.
    """
    effects: dict[int, float] = defaultdict(float)
    for term in terms:
        for name, gradient in term.backward(model, list(whiteners))[1].items():
            step = gradient.dense(whiteners[name])
            step /= step.norm().clamp(min=1e-12)
            effects[layer_of(name)] += float((gradient.dense() * step * block_scales(model.matrix(name))).sum())
    best = max(effects.values())
    shares = {name: (effects[layer_of(name)] / best) ** 2 if best else 1.0 for name in whiteners}
    return {name: share for name, share in shares.items() if share >= SMALLEST_SHARE}
