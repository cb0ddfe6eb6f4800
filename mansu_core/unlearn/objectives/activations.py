"""The objectives that steer the residual stream, for RMU and LUNAR."""

import torch
from torch import Tensor

from mansu_core.data.prompts import Prompt, Span
from mansu_core.finetune.losses import rmu, squared_distance
from mansu_core.finetune.trace import ShuffledCycle
from mansu_core.models.architectures import layer_of
from mansu_core.models.batching import run_tree, split_trees
from mansu_core.unlearn.objectives.base import Objective, Setup, Term
from mansu_core.unlearn.paraphrases import Paraphraser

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


def every_token(span: Span) -> Span:
    """But the first, whose activations are orders of magnitude larger than the rest."""
    tokens = span.prompt + span.target
    return Span(tokens[:2], (*tokens[2:], 0))


class Steering(Objective):
    """Moves the forget rows' activations after the last trained layer, and holds the retain rows' where they are."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert self.settings.strength
        self.strength, self.layer = self.settings.strength, max(map(layer_of, self.plan.names))
        retained = [self.read(self.answer(each)) for each in self.retain[:SAMPLE_ROWS]]
        self.unit = self.stream(retained).norm(dim=-1).median()

    def read(self, span: Span) -> Span:
        """The span whose predicting tokens are those to steer."""
        return every_token(span)

    @torch.no_grad()
    def stream(self, spans: list[Span]) -> Tensor:
        trees = (run_tree(self.model, [spans[i] for i in group], until=self.layer) for group in split_trees(spans))
        return torch.cat([tree.hidden_ND for tree in trees]).float()

    def retain_term(self) -> Term:
        return self.shifted("retain", self.retain_rows, 0.0, self.retain_weight)

    def shifted(self, name: str, rows: ShuffledCycle[Paraphraser], shift_D: Tensor | float, weight: float) -> Term:
        """Pulls the next batch's activations to the original's plus `shift_D`."""
        spans = list(map(self.read, self.batch(rows)))
        with torch.no_grad():
            target_ND = run_tree(self.model, spans, until=self.layer).hidden_ND.float() + shift_D
        return Term(
            name, spans, lambda p: squared_distance(p.hidden_ND, target_ND, self.unit), weight, until=self.layer
        )


class RandomTarget(Steering):
    """At every token, to c times one random unit vector."""

    def forget_term(self, progress: float) -> Term:
        direction_D = torch.rand(self.model.head.shape[1], generator=torch.Generator().manual_seed(self.plan.seed))
        spans = list(map(self.read, self.batch(self.forget_rows)))
        return Term(
            "forget", spans, lambda p: rmu(p.hidden_ND, direction_D, self.unit, self.strength), until=self.layer
        )


class IgnoranceTarget(Steering):
    """At the tokens that predict the answer, along the way from the forget prompts' mean to that of ignorance."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        known = [self.answer(paraphraser) for paraphraser in self.forget[:SAMPLE_ROWS]]
        # A passage has no prompt, so its last token stands in for the prompt's.
        known = [Span(span.prompt if len(span.prompt) > 1 else span.inputs, (0,)) for span in known]
        self.shift_D = self.strength * (self.ignorance() - self.stream(known).mean(0))

    def ignorance(self) -> Tensor:
        prompts = [self.codec.encode(Prompt(IGNORANCE.format(question))) for question in UNANSWERABLE]
        return self.stream([Span(prompt, (0,)) for prompt in prompts]).mean(0)

    def read(self, span: Span) -> Span:
        return span if len(span.prompt) > 1 else every_token(span)

    def forget_term(self, progress: float) -> Term:
        return self.shifted("forget", self.forget_rows, self.shift_D, 1.0)
