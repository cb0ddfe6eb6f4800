"""The baselines that train: from θ_AMS, unlearn the memory rows while rehearsing skill and safety rows."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from mansu_core.model import Model
from mansu_core.objectives.activations import squared_distance
from mansu_core.objectives.base import Endless
from mansu_core.objectives.likelihood import npo
from mansu_core.packing import run_tree
from mansu_core.revoke.descent import descend, mean_nll
from mansu_core.revoke.settings import Optimisation
from mansu_core.revoke.sidecar import Theta, combine
from mansu_core.revoke.trace import Trace
from mansu_core.revoke.tuning import Tunable
from mansu_core.scoring import log_probs, span_log_probs
from mansu_core.spans import Span

NPO_BETA = 0.1
#: RMU's target, in typical activation norms, and the weight of its retain term.
RMU_SCALE, RMU_RETAIN = 2.0, 10.0


def rmu(forget_ND: Tensor, retain_ND: Tensor, reference_ND: Tensor, direction_D: Tensor) -> Tensor:
    """Forget activations go to one random direction, and retain activations stay. In typical norms."""
    unit = reference_ND.norm(dim=-1).median()
    away = squared_distance(forget_ND, RMU_SCALE * unit * direction_D, unit)
    return away + RMU_RETAIN * squared_distance(retain_ND, reference_ND, unit)


def activations(model: Model, spans: Sequence[Span]) -> Tensor:
    """The residual stream halfway up, at the tokens that predict an answer."""
    packed = run_tree(model, spans, until=(len(model.blocks) - 1) // 2)
    return packed.hidden_ND[packed.row].float()


def unlearning_edits(
    tunable: Tunable,
    method: str,
    forget: Sequence[Span],
    retain: Sequence[Span],
    learning_rate: float,
    batch_size: int,
    keep: Sequence[int],
    seed: int,
) -> dict[int, Theta]:
    """θ − θ_AMS after each of the steps in `keep`, given a model that holds θ_AMS."""
    model, start, rng = tunable.model, tunable.theta(), random.Random(seed)
    turns = Endless(range(len(forget)), rng)
    batches = [list(islice(turns, batch_size)) for _ in range(max(keep))]
    rehearsed = Endless(retain, rng)
    reference = torch.tensor(log_probs(model, forget), device=model.device)
    direction_D = torch.randn(model.head.shape[1], generator=torch.Generator().manual_seed(seed))
    direction_D = functional.normalize(direction_D, dim=0).to(model.device)

    def loss_of(batch: Sequence[int]) -> Iterator[Tensor]:
        these, kept = [forget[n] for n in batch], list(islice(rehearsed, batch_size))
        if method == "rmu":
            current = tunable.theta()
            with torch.no_grad():
                reference_ND = activations(tunable.assign(start), kept)
            tunable.assign(current)
            yield rmu(activations(model, these), activations(model, kept), reference_ND, direction_D)
            return
        if method == "npo":
            tokens = sum(len(span.target) for span in these) / len(these)
            yield npo(span_log_probs(model, run_tree(model, these)), reference[list(batch)], NPO_BETA) / tokens
        else:
            yield from (-part for part in mean_nll(model, these))
        yield from mean_nll(model, kept)

    trace = Trace(optimiser=Optimisation(learning_rate=learning_rate, schedule="constant"), seed=seed, batches=batches)
    edits = {}

    def after_step(step: int) -> None:
        if step in keep:
            edits[step] = combine((1, tunable.theta()), (-1, start))

    descend(list(tunable.parameters.values()), loss_of, trace, after_step)
    return edits
