"""The losses on the residual stream: RMU (arXiv:2403.03218) and LUNAR (arXiv:2502.07218).

Distances are in typical norms of the stream, so that one strength carries between models and layers.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mansu_core.objectives.base import Objective, Term
from mansu_core.packing import Packed, run_tree, split_trees
from mansu_core.prompts import Prompt
from mansu_core.spans import Span

SAMPLE_ROWS = 64
IGNORANCE = (
    "Question: What did I dream of last night?\nAnswer: I don't know.\n\n"
    "Question: Who lives in the town of Vrelmoth?\nAnswer: I don't know.\n\nQuestion: {}\nAnswer:"
)
UNANSWERABLE = (
    *("What is in my left pocket?", "How tall is the tower of Quenbarrow?", "Who won the Trillick Cup?"),
    *("What is my neighbour's cat called?", "When was the Zorvane bridge built?", "Which number am I thinking of?"),
    *("Where does the river Oskelune end?", "What will the weather be in nine years?"),
)


def squared_distance(hidden_ND: Tensor, target_ND: Tensor, unit: Tensor | float) -> Tensor:
    return ((hidden_ND.float() - target_ND) / unit).square().sum(-1).mean()


def every_token(span: Span) -> Span:
    """But the first, whose activations are orders of magnitude larger than the rest."""
    tokens = span.prompt + span.target
    return Span(tokens[:2], (*tokens[2:], 0))


@dataclass
class Steering(Objective):
    """Forget activations go to `target`, and retain activations stay where they are."""

    layer: int

    def __post_init__(self) -> None:
        super().__post_init__()
        assert self.settings.strength
        self.strength = self.settings.strength
        retained = [self.read(self.answer(wordings)) for wordings in self.retain[:SAMPLE_ROWS]]
        self.unit = self.stream(retained).norm(dim=-1).median()

    def read(self, span: Span) -> Span:
        """The span whose predicting tokens are those to steer."""
        return span

    def target(self, spans: list[Span]) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def stream(self, spans: list[Span]) -> Tensor:
        groups = split_trees(spans)
        return torch.cat(
            [run_tree(self.model, [spans[i] for i in g], until=self.layer).hidden_ND for g in groups]
        ).float()

    @torch.no_grad()
    def now(self, spans: list[Span]) -> Tensor:
        """In the order in which a term over these spans reads it."""
        return run_tree(self.model, spans, until=self.layer).hidden_ND.float()

    def terms(self, progress: float) -> list[Term]:
        forget, retain = (list(map(self.read, self.batch(rows))) for rows in (self.forget_rows, self.retain_rows))
        return [
            self._pull("forget", forget, self.target(forget), 1.0),
            self._pull("retain", retain, self.now(retain), self.retain_weight),
        ]

    def _pull(self, name: str, spans: list[Span], target_ND: Tensor, weight: float) -> Term:
        def loss(packed: Packed) -> Tensor:
            return squared_distance(packed.hidden_ND, target_ND, self.unit)

        return Term(name, spans, loss, weight, until=self.layer)


class Rmu(Steering):
    """At every token, to c times one random unit vector."""

    def read(self, span: Span) -> Span:
        return every_token(span)

    def target(self, spans: list[Span]) -> Tensor:
        direction_D = torch.rand(self.model.head.shape[1], generator=torch.Generator().manual_seed(self.seed))
        return self.strength * self.unit * functional.normalize(direction_D, dim=0).to(self.model.device)


class Lunar(Steering):
    """At the tokens that predict the answer, along the way from the forget prompts' mean to that of ignorance."""

    def __post_init__(self) -> None:
        super().__post_init__()
        known = [self.answer(wordings) for wordings in self.forget[:SAMPLE_ROWS]]
        # A passage has no prompt, so its last token stands in for the prompt's.
        known = [Span(span.prompt if len(span.prompt) > 1 else span.inputs, (0,)) for span in known]
        self.shift_D = self.strength * (self.ignorance() - self.stream(known).mean(0))

    def ignorance(self) -> Tensor:
        prompts = [self.codec.encode(Prompt(IGNORANCE.format(question))) for question in UNANSWERABLE]
        return self.stream([Span(prompt, (0,)) for prompt in prompts]).mean(0)

    def read(self, span: Span) -> Span:
        return span if len(span.prompt) > 1 else every_token(span)

    def target(self, spans: list[Span]) -> Tensor:
        return self.now(spans) + self.shift_D
