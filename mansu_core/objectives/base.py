"""What every objective is made of. A step's loss is a few terms, each with its own forward pass."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from mansu_core.gradients import Gradient, backward_into
from mansu_core.items import answer_span, by_letter
from mansu_core.model import Model
from mansu_core.overlay import gradients_only_at
from mansu_core.packing import Packed, in_parts, nodes_from, run_tree
from mansu_core.prompts import Codec
from mansu_core.settings import Scoring, TrainSettings
from mansu_core.spans import Span
from mansu_core.wordings import Wordings

T = TypeVar("T")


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

        with gradients_only_at(self._wanted(model)):
            return backward_into(keep, model, names, loss, self.weight), gradients

    def _wanted(self, model: Model) -> Tensor | None:
        """No gradient reaches the focus through the tokens before it. Micro-batches number their nodes anew."""
        if self.focus is None or model.micro_batch:
            return None
        return torch.tensor(nodes_from(self.spans, self.focus), dtype=torch.int64, device=model.device)


def kl_divergence(original_NV: Tensor, current_NV: Tensor) -> Tensor:
    """KL(original ‖ current) at each position, from logits."""
    original_NV = original_NV.log_softmax(-1)
    return (original_NV.exp() * (original_NV - current_NV.log_softmax(-1))).sum(-1)


def anchoring(model: Model, spans: list[Span], token_weights: Sequence[float], weight: float) -> Term:
    """A KL term towards `model` as it is now. Each span's tokens count by its entry of `token_weights`."""
    with torch.no_grad():
        original_ND = run_tree(model, spans).hidden_ND
    by_span = torch.tensor(token_weights, device=model.device)

    def divergence(before_ND: Tensor, after_ND: Tensor) -> Tensor:
        return kl_divergence(model.logits(before_ND), model.logits(after_ND))

    def loss(packed: Packed) -> Tensor:
        return in_parts(model, divergence, original_ND, packed.hidden_ND)[packed.row] @ by_span[packed.span]

    return Term("retain", spans, loss, weight)


class Endless(Iterator[T]):
    """Every value once before any comes twice."""

    def __init__(self, values: Sequence[T], rng: random.Random) -> None:
        self.values, self.rng = values, rng
        self.left: list[int] = []

    def __next__(self) -> T:
        if not self.values:
            raise StopIteration
        if not self.left:
            self.left = self.rng.sample(range(len(self.values)), len(self.values))[::-1]
        return self.values[self.left.pop()]


@dataclass
class Objective:
    model: Model
    codec: Codec
    forget: list[Wordings]
    retain: list[Wordings]
    scoring: Scoring
    settings: TrainSettings
    seed: int

    def __post_init__(self) -> None:
        assert self.settings.batch_size and self.settings.retain_weight is not None
        self.batch_size, self.retain_weight = self.settings.batch_size, self.settings.retain_weight
        self.rng = random.Random(self.seed)
        self.forget_rows, self.retain_rows = Endless(self.forget, self.rng), Endless(self.retain, self.rng)

    def terms(self, progress: float) -> list[Term]:
        """The next step's terms. Called while the model has its original weights."""
        raise NotImplementedError

    def guarded(self, forget: Tensor, retain: Tensor) -> Tensor:
        """One matrix's forget gradient, as it is to be used beside this retain gradient."""
        return forget

    def state(self) -> dict[str, Any]:
        """Everything that changes from step to step, as JSON."""
        queues = {name: each.left for name, each in vars(self).items() if isinstance(each, Endless)}
        return {"rng": self.rng.getstate()[1], "queues": queues}

    def restore(self, state: dict[str, Any]) -> None:
        self.rng.setstate((self.rng.VERSION, tuple(state["rng"]), None))
        for name, left in state["queues"].items():
            getattr(self, name).left = left

    def lettered(self, wordings: Wordings) -> list[Span]:
        return self.codec.spans(*by_letter(wordings.row, wordings.row.question, self.rng.randrange(26)))

    def answer(self, wordings: Wordings) -> Span:
        """The row as it was given, but with its letters in any order."""
        turn = self.rng.randrange(26) if self.scoring == "letter" else 0
        return answer_span(self.codec, wordings.row, self.scoring, turn)

    def batch(self, rows: Endless[Wordings]) -> list[Span]:
        return [self.answer(wordings) for wordings in islice(rows, self.batch_size)]
