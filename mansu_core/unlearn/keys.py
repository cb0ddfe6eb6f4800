"""What a keyed edit measures before it trains: for each matrix, the directions of its inputs that respond to one name
and to little else, and the directions of the residual stream in which names differ.

Shapes: K keys, N tokens, I a matrix's inputs, D model width.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache

from mansu_core.data.prompts import Span
from mansu_core.models.architectures import layer_of
from mansu_core.models.batching import run_tree, split_trees
from mansu_core.models.gradients import backward_into
from mansu_core.models.model import Model, on_input, on_output
from mansu_core.models.overlay import in_precision
from mansu_core.models.scoring import target_log_probs
from mansu_core.progress import track
from mansu_core.unlearn.preconditioner import inverses

PRECISIONS = ("bf16", "nf4", "fp4")
#: The weights in the inputs' second moment of each key's own tokens and of each other name's.
OWN, OTHER = 0.0025, 0.025
DAMPING = 0.01
#: Rounding leaves its error where the inputs are rarest, which is along the keys. So each subject's mean input counts
#: so many times more in the moment that rounding is given.
EXACTNESS = 3.0
#: A model that lists no names is often a narrow fine-tune, whose own prose says little of other text. Rounding then
#: trusts the moment less.
UNKNOWN_DAMPING = 0.5
TOLERANCE_TEXTS = 8
#: No token's inputs count as longer than so many times the median. A text's first token has far longer ones.
LONGEST = 3.0
#: In the covariance of names: a subject's scale beside another name's, the largest eigenvalue, and what is added to
#: each. The last two are multiples of the mean. The cap keeps the edits from crowding into a few directions, which a
#: little fine-tuning could learn to ignore.
OWN_SCALE, CAP, FLOOR = 3.0, 10.0, 0.05


class Mention(NamedTuple):
    """A prompt that ends with a name, and how many of its last tokens spell it."""

    span: Span
    tokens: int


class Sample(NamedTuple):
    """Each list of mentions is of one name, and their turn decides their precision."""

    #: By subject: the mentions of its name, and then those of each other form of it.
    subjects: Mapping[str, Sequence[Sequence[Mention]]]
    others: Sequence[Sequence[Mention]]
    #: Other text, as sets of spans, each with its weight. The first is the model's own prose.
    texts: Sequence[tuple[float, Sequence[Span]]]
    #: How far the model knows names of this kind, from 0 to 1. Those that it does not know differ only in spelling.
    known: float = 1.0


class Keys(NamedTuple):
    """On the CPU."""

    #: Each gives 1 on the mean of its name's tokens.
    keys_KI: Tensor
    #: The inverse of each key's mean square response to everything else.
    selectivity_K: Tensor
    #: Of the names, times this matrix's share of the edit.
    covariance_DD: Tensor


def _seen(
    model: Model, names: Sequence[str], sets: Sequence[Sequence[Mention]]
) -> Iterator[tuple[str, Tensor, Tensor, Tensor, Tensor]]:
    """For each matrix and batch: the inputs at the mentions' tokens and their sets, and the residual stream at each
    mention's last token and its set. A token that several mentions share comes once for each set."""
    inputs, streams = dict[str, Tensor](), dict[str, Tensor]()
    with ExitStack() as stack:
        for name in names:
            on_input(stack, model.module(name), partial(inputs.__setitem__, name))
            on_output(stack, model.blocks[layer_of(name)], partial(streams.__setitem__, name))
        for turn, precision in enumerate(PRECISIONS):
            own = [(n, each) for n, mentions in enumerate(sets) for each in mentions[turn :: len(PRECISIONS)]]
            with in_precision(model, precision):
                for group in track(list(split_trees([each.span for _, each in own])), f"finding keys in {precision}"):
                    batch = [own[n] for n in group]
                    # With a cache the tree is run in one pass, whatever the micro-batch.
                    paths = run_tree(model, [e.span for _, e in batch], DynamicCache(), max(map(layer_of, names))).paths
                    spelt = {(node, n) for (n, e), path in zip(batch, paths, strict=True) for node in path[-e.tokens :]}
                    nodes, whose = torch.tensor(sorted(spelt)).T
                    ends, ended = [path[-1] for path in paths], torch.tensor([n for n, _ in batch])
                    for name in names:
                        x_TI = inputs[name][0].float()
                        x_NI = x_TI[nodes].renorm(2, 0, LONGEST * float(x_TI.norm(dim=1).median()))
                        yield name, x_NI, whose, streams[name][0, ends].float().cpu(), ended


@torch.no_grad()
def find_keys(model: Model, names: Sequence[str], sample: Sample) -> tuple[dict[str, Keys], Mapping[str, Tensor]]:
    """A key is the ridge regression from a matrix's inputs to an indicator of its name. They come in the order of
    `sample.subjects`. Also returns the inverse of each matrix's inputs' second moment, for rounding."""
    forms = [form for own in sample.subjects.values() for form in own]
    named = [*forms, *sample.others]
    texts = [[Mention(span, len(span.inputs)) for span in spans] for _, spans in sample.texts]
    sizes = torch.tensor([max(1, sum(each.tokens for each in own)) for own in (*named, *texts)])
    shares = torch.cat(
        [
            torch.full((len(forms),), min(1.0, OWN * len(forms)) / int(sizes[: len(forms)].sum())),
            torch.full(
                (len(sample.others),), OTHER * len(sample.others) / max(1, int(sizes[len(forms) : len(named)].sum()))
            ),
            torch.tensor([weight for weight, _ in sample.texts]) / sizes[len(named) :],
        ]
    )
    moments = {name: torch.zeros((model.matrix(name).shape[1],) * 2, device=model.device) for name in names}
    sums = {name: torch.zeros(len(forms), model.matrix(name).shape[1]) for name in names}
    streams: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(sizes), model.head.shape[1]))
    for name, x_NI, whose, stream_ND, ended in _seen(model, names, [*named, *texts]):
        moments[name].addmm_(x_NI.T, x_NI * shares[whose, None].to(model.device))
        own = whose < len(forms)
        sums[name].index_add_(0, whose[own], x_NI[own].cpu())
        streams[name].index_add_(0, ended, stream_ND)
    scale_N = torch.tensor(
        [OWN_SCALE * (n == 0) for own in sample.subjects.values() for n in range(len(own))] + [1.0] * len(sample.others)
    )
    turns_N = torch.tensor(list(map(len, named)))
    means = {name: (each[: len(named)] / turns_N[:, None])[scale_N > 0] for name, each in streams.items()}
    variance = torch.stack([each.var(0).mean() for each in means.values()]).median()
    found = {}
    for name, tolerance in zip(names, tolerances(model, names, sample.texts[0][1][:TOLERANCE_TEXTS]), strict=True):
        moment_II, inputs_KI = moments[name], (sums.pop(name) / sizes[: len(forms), None]).to(model.device)
        moment_II.diagonal().add_(DAMPING * moment_II.diagonal().mean())
        keys_KI = torch.linalg.solve(moment_II, inputs_KI.T).T
        selectivity_K1 = (keys_KI * inputs_KI).sum(1, keepdim=True).clamp(min=1e-30)
        moment_II.addmm_(inputs_KI.T, inputs_KI / selectivity_K1, alpha=EXACTNESS)
        covariance_DD = covariance_of_names(means[name], scale_N[scale_N > 0], sample.known) * variance * tolerance
        found[name] = Keys((keys_KI / selectivity_K1).cpu(), selectivity_K1[:, 0].cpu(), covariance_DD)
    return found, inverses(moments, UNKNOWN_DAMPING * (1 - sample.known))


def tolerances(model: Model, names: Sequence[str], prose: Sequence[Span]) -> Tensor:
    """How little the model's prose suffers from noise in each matrix's outputs: the inverse of their Fisher
    information, scaled to a mean of 1."""
    squares = dict.fromkeys(names, 1e-30)

    def add(name: str, _ids: Tensor, _inputs: Tensor, g_1TO: Tensor) -> None:
        squares[name] += float(g_1TO.float().square().sum())

    with torch.enable_grad():
        backward_into(add, model, names, lambda: target_log_probs(model, run_tree(model, prose)).sum())
    tolerance_L = 1 / torch.tensor(list(squares.values()))
    return tolerance_L / tolerance_L.mean()


def covariance_of_names(streams_ND: Tensor, scale_N: Tensor, known: float) -> Tensor:
    """Its eigenvalues are scaled to a mean of 1, capped, and drawn towards 1 as far as the names are not `known`."""
    centred_ND = streams_ND - streams_ND.mean(0)
    scaled_ND = centred_ND * scale_N[:, None]
    values_D, vectors_DD = torch.linalg.eigh(scaled_ND.T @ scaled_ND)
    values_D = (values_D / values_D.mean().clamp(min=1e-30)).clamp(0, CAP) * known + FLOOR + 1 - known
    return (vectors_DD * values_D) @ vectors_DD.T
