"""The baselines that train: from θ_AMS, unlearn the memory rows while rehearsing skill and safety rows."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from mansu_core.data.prompts import Span
from mansu_core.finetune.loop import mean_nll, optimise
from mansu_core.finetune.losses import RMU_RETAIN_WEIGHT, npo, rmu, squared_distance
from mansu_core.finetune.settings import Optimisation
from mansu_core.finetune.trace import ShuffledCycle, Trace
from mansu_core.finetune.tunable import Theta, Tunable, combine
from mansu_core.models.batching import run_tree
from mansu_core.models.model import Model
from mansu_core.models.scoring import log_probs, span_log_probs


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
    turns = ShuffledCycle(range(len(forget)), rng)
    batches = [list(islice(turns, batch_size)) for _ in range(max(keep))]
    rehearsed = ShuffledCycle(retain, rng)
    reference = torch.tensor(log_probs(model, forget), device=model.device)
    direction_D = torch.randn(model.head.shape[1], generator=torch.Generator().manual_seed(seed))

    def ascent_loss(batch: Sequence[int], kept: list[Span]) -> Iterator[Tensor]:
        yield from (-part for part in mean_nll(model, [forget[n] for n in batch]))
        yield from mean_nll(model, kept)

    def npo_loss(batch: Sequence[int], kept: list[Span]) -> Iterator[Tensor]:
        these = [forget[n] for n in batch]
        tokens = sum(len(span.target) for span in these) / len(these)
        yield npo(span_log_probs(model, run_tree(model, these)), reference[list(batch)]) / tokens
        yield from mean_nll(model, kept)

    def rmu_loss(batch: Sequence[int], kept: list[Span]) -> Iterator[Tensor]:
        current = tunable.theta()
        with torch.no_grad():
            reference_ND = activations(tunable.assign(start), kept)
        tunable.assign(current)
        unit = reference_ND.norm(dim=-1).median()
        away = rmu(activations(model, [forget[n] for n in batch]), direction_D, unit)
        yield away + RMU_RETAIN_WEIGHT * squared_distance(activations(model, kept), reference_ND, unit)

    def loss_of(batch: Sequence[int]) -> Iterator[Tensor]:
        loss = {"ga": ascent_loss, "npo": npo_loss, "rmu": rmu_loss}[method]
        return loss(batch, list(islice(rehearsed, batch_size)))

    trace = Trace(optimiser=Optimisation(learning_rate=learning_rate, schedule="constant"), seed=seed, batches=batches)
    edits = {}

    def after_step(step: int) -> None:
        if step in keep:
            edits[step] = combine((1, tunable.theta()), (-1, start))

    optimise(list(tunable.parameters.values()), loss_of, trace, after_step)
    return edits
