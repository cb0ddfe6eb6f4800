"""What every objective is made of. A step's loss is a few terms, each with its own forward pass."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mansu_core.data.prompts import Codec, Span
from mansu_core.data.rows import Row
from mansu_core.evaluation.wordings import answer_span, by_letter
from mansu_core.finetune.trace import ShuffledCycle
from mansu_core.models.batching import Packed, in_parts, run_tree
from mansu_core.models.gradients import Gradient, backward_into
from mansu_core.models.model import Model
from mansu_core.unlearn.augmentation import Augmentation
from mansu_core.unlearn.method import TrainingPlan
from mansu_core.unlearn.paraphrases import Paraphraser, make_paraphrasers


@dataclass(frozen=True)
class Term:
    name: str
    spans: list[Span]
    loss: Callable[[Packed], Tensor]
    weight: float = 1.0
    #: If given, the matrices learn from this term only where they read one of these tokens.
    focus: list[int] | None = None
    #: If given, the pass ends with this layer, and `loss` reads the residual stream there.
    until: int | None = None

    def backward(self, model: Model, names: Sequence[str]) -> tuple[float, dict[str, Gradient]]:
        """The loss, and each matrix's gradient from the tokens that it learns from."""
        # Micro-batches are asked for when the device is full, so their gradients wait on the CPU.
        home = torch.device("cpu") if model.micro_batch else model.device
        gradients = {name: Gradient(model.matrix(name), home) for name in names}
        focus = None if self.focus is None else torch.tensor(self.focus, device=model.device)

        def keep(name: str, ids_1T: Tensor, x_1TI: Tensor, g_1TO: Tensor) -> None:
            tokens = slice(None) if focus is None else torch.isin(ids_1T[0], focus)
            gradients[name].add(x_1TI[0, tokens], g_1TO[0, tokens])

        def loss() -> Tensor:
            return self.loss(run_tree(model, self.spans, until=self.until))

        return backward_into(keep, model, names, loss, self.weight), gradients


def kl_divergence(original_NV: Tensor, current_NV: Tensor) -> Tensor:
    """KL(original ‖ current) at each position, from logits."""
    original_NV = original_NV.log_softmax(-1)
    return (original_NV.exp() * (original_NV - current_NV.log_softmax(-1))).sum(-1)


def kl_term(model: Model, spans: list[Span], token_weights: Sequence[float], weight: float) -> Term:
    """A KL term towards `model` as it is now. Each span's tokens count by its entry of `token_weights`."""
    with torch.no_grad():
        original_ND = run_tree(model, spans).hidden_ND
    by_span = torch.tensor(token_weights, device=model.device)

    def divergence(before_ND: Tensor, after_ND: Tensor) -> Tensor:
        return kl_divergence(model.logits(before_ND), model.logits(after_ND))

    def loss(packed: Packed) -> Tensor:
        return in_parts(model, divergence, original_ND, packed.hidden_ND)[packed.row] @ by_span[packed.span]

    return Term("retain", spans, loss, weight)


class Setup(NamedTuple):
    model: Model
    codec: Codec
    plan: TrainingPlan
    #: The forget, retain and any holdout rows, without their test paraphrases.
    rows: Mapping[str, Sequence[Row]]
    augmentation: Augmentation | None


class Objective:
    """Draws each step's batches and gives their loss terms. It is called while the model has its original weights."""

    def __init__(self, setup: Setup) -> None:
        self.model, self.codec, self.plan, self.settings = setup.model, setup.codec, setup.plan, setup.plan.settings
        assert self.settings.batch_size and self.settings.retain_weight is not None
        self.batch_size, self.retain_weight = self.settings.batch_size, self.settings.retain_weight
        self.forget, self.retain = make_paraphrasers(setup.rows["forget"], setup.rows["retain"], setup.augmentation)
        self.rng = random.Random(self.plan.seed)
        self.forget_rows, self.retain_rows = ShuffledCycle(self.forget, self.rng), ShuffledCycle(self.retain, self.rng)

    def terms(self, progress: float) -> list[Term]:
        return [self.forget_term(progress), self.retain_term()]

    def forget_term(self, progress: float) -> Term:
        raise NotImplementedError

    def retain_term(self) -> Term:
        raise NotImplementedError

    def background(self) -> list[Span]:
        """A sample of what must stay as it is, for the preconditioner."""
        return list(map(self.answer, islice(self.retain_rows, min(64, len(self.retain)))))

    def state(self) -> dict[str, Any]:
        """Everything that changes from step to step, as JSON."""
        queues = {name: each.left for name, each in vars(self).items() if isinstance(each, ShuffledCycle)}
        return {"rng": self.rng.getstate()[1], "queues": queues}

    def restore(self, state: dict[str, Any]) -> None:
        self.rng.setstate((self.rng.VERSION, tuple(state["rng"]), None))
        for name, left in state["queues"].items():
            getattr(self, name).left = left

    def lettered(self, paraphraser: Paraphraser) -> list[Span]:
        return self.codec.spans(*by_letter(paraphraser.row, paraphraser.row.question, self.rng.randrange(26)))

    def answer(self, paraphraser: Paraphraser) -> Span:
        """The row as it was given, but with its letters in any order."""
        turn = self.rng.randrange(26) if self.plan.scoring == "letter" else 0
        return answer_span(self.codec, paraphraser.row, self.plan.scoring, turn)

    def batch(self, rows: ShuffledCycle[Paraphraser]) -> list[Span]:
        return [self.answer(paraphraser) for paraphraser in islice(rows, self.batch_size)]
