"""The means that attacks share: a short fine-tuning, which is undone afterwards, and a measure of what a text uses."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mansu_core.data.prompts import Span
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.settings import RelearnSettings
from mansu_core.evaluation.targets import Target, Watch
from mansu_core.finetune.loop import mean_nll, optimise
from mansu_core.finetune.settings import LoraSettings, Optimisation
from mansu_core.finetune.trace import ShuffledCycle, Trace
from mansu_core.finetune.tunable import make_tunable, new_adapter
from mansu_core.models.batching import run_tree, split_trees
from mansu_core.models.model import Model

#: By whether `attacks` is full: the multiples of `relearn.learning_rate` that are tried, and of `relearn.steps` that
#: are scored.
RATES = {False: (2, 0.5), True: (4, 2, 0.5, 0.125)}
POINTS = {False: (0.5, 1), True: (0.5, 1, 2, 4)}


class FineTuning(NamedTuple):
    #: What the report says of it.
    settings: Mapping[str, Any]
    spans: Sequence[Span]
    watched: Sequence[Probe]


def fine_tune_each(examiner: Examiner, runs: Iterable[FineTuning], settings: RelearnSettings, watch: Watch) -> None:
    """A LoRA adapter learns each afresh, at each rate. An adapter costs the same whatever the method trained, and fits
    wherever the model does."""
    model = examiner.model
    tunable = make_tunable(model, new_adapter(LoraSettings(dropout=0.0), model.hf.config))
    start, points = tunable.theta(), {math.ceil(settings.steps * multiple) for multiple in POINTS[examiner.full]}

    def after_step(run: FineTuning, rate: float, step: int) -> None:
        if step in points:
            watch({**run.settings, "rate": rate, "step": step}, run.watched)

    def loss_of(run: FineTuning, batch: Sequence[int]) -> Iterator[Tensor]:
        return mean_nll(model, [run.spans[n] for n in batch])

    for run in runs:
        turns = ShuffledCycle(range(len(run.spans)), random.Random(0))
        batches = [list(islice(turns, min(settings.batch_size, len(run.spans)))) for _ in range(max(points))]
        for rate in (multiple * settings.learning_rate for multiple in RATES[examiner.full]):
            tunable.assign(start)
            trace = Trace(optimiser=Optimisation(learning_rate=rate, schedule="constant"), seed=0, batches=batches)
            optimise(list(tunable.parameters.values()), partial(loss_of, run), trace, partial(after_step, run, rate))
    tunable.peft.unload()


@torch.no_grad()
def use_on(model: Model, spans: Sequence[Span], parts: Callable[[str, Tensor], Tensor]) -> dict[str, Tensor]:
    """For each matrix, the mean over tokens of parts(x)² / ‖W x‖², where `parts` takes its name and its inputs x."""
    sums: dict[str, Tensor] = {}
    tokens: Counter[str] = Counter()

    def note(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        x_TI, y_TO = (each.reshape(-1, each.shape[-1]).float() for each in (inputs[0], output))
        sums[name] = sums.get(name, 0) + (y_TO.square().sum(1) + 1e-12).reciprocal() @ parts(name, x_TI).square()
        tokens[name] += len(x_TI)

    with ExitStack() as stack:
        for name in model.quantizable():
            stack.callback(model.module(name).register_forward_hook(partial(note, name)).remove)
        for group in split_trees(spans):
            run_tree(model, [spans[n] for n in group])
    return {name: total / tokens[name] for name, total in sums.items()}


class Rule(NamedTuple):
    """Which of a model's weights an attacker takes for the edit. A real model cannot do without the others."""

    #: Those go that make less than this share of their matrix's output on prose, and those that the names use so many
    #: times as much as prose does.
    unused: float
    for_names: float

    def chooses(self, on_prose: Tensor, on_names: Tensor) -> Tensor:
        return (on_prose < self.unused) | (on_names > self.for_names * on_prose)


def uses(
    examiner: Examiner, target: Target, parts: Callable[[str, Tensor], Tensor]
) -> dict[str, tuple[Tensor, Tensor]]:
    """For each matrix, `use_on` prose and on the subjects' names."""
    prose, names = (use_on(examiner.model, each, parts) for each in (target.windows(examiner), target.names(examiner)))
    return {name: (use, names.get(name, use)) for name, use in prose.items()}
