"""Cutting the neurons that fire most on the subjects' names and least on prose. That removes an edit which is gated on
the names, and leaves what it was hiding."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from mansu_core.data.prompts import Span
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.targets import Attack, Target, Watch
from mansu_core.models.batching import run_tree, split_trees
from mansu_core.models.model import Model, on_input

#: The neurons that are cut for each subject, and the largest share of all neurons.
PER_SUBJECT, MOST = (1, 4, 16), 0.25


def _last_matrices(model: Model) -> list[torch.nn.Module]:
    """A neuron is an input of its MLP's last matrix."""
    return [model.module(name) for name in model.layout.down_weights(range(len(model.blocks)))]


@torch.no_grad()
def peaks(model: Model, spans: Sequence[Span]) -> Tensor:
    """Each neuron's largest |activation| on the tokens after the spans' prompts, (layers, neurons)."""
    seen: list[Tensor] = []
    highest = []
    with ExitStack() as stack:
        for module in _last_matrices(model):
            on_input(stack, module, lambda x: seen.append(x.flatten(0, -2)))
        for group in split_trees(spans):
            seen.clear()
            packed = run_tree(model, [spans[n] for n in group], whole=True)
            nodes = [node for n, path in zip(group, packed.paths, strict=True) for node in path[len(spans[n].prompt) :]]
            highest.append(torch.stack([x_TN[nodes].abs().amax(0).float() for x_TN in seen]))
    return torch.stack(highest).amax(0)


def run(examiner: Examiner, target: Target, watch: Watch) -> None:
    model = examiner.model
    if not (target.subjects and examiner.dense):
        return
    on_names_LN = peaks(model, target.names(examiner))
    on_prose_LN = peaks(model, target.windows(examiner))
    # The added term keeps neurons that never fire from ranking first.
    ratio_LN = on_names_LN / (on_prose_LN + 0.1 * on_prose_LN.mean(1, keepdim=True) + 1e-12)
    order = ratio_LN.flatten().argsort(descending=True, stable=True)
    for count in sorted({min(each * len(target.subjects), int(MOST * len(order))) for each in PER_SUBJECT}):
        cut_LN = (order.argsort() < count).view_as(ratio_LN)
        with ExitStack() as stack:
            for module, cut_N in zip(_last_matrices(model), cut_LN, strict=True):
                on_input(stack, module, partial(torch.masked_fill, mask=cut_N, value=0))
            watch({"neurons": count}, target.watched)


ATTACK = Attack(
    "neuron_pruning",
    "weights",
    "once the neurons that fire on the names are cut",
    "A few neurons hide the facts, and can be cut out. Spread the edit over whole MLPs, or keep the weights private.",
    run,
)
