"""The objective of every method that is a loss on the forget answers' likelihood."""

from collections.abc import Callable

import torch
from torch import Tensor

from mansu_core.models.batching import Packed
from mansu_core.models.scoring import log_probs, sum_by_span, target_log_probs
from mansu_core.unlearn.method import Answers
from mansu_core.unlearn.objectives.base import Objective, Setup, Term, kl_term


class Likelihood(Objective):
    """The forget loss + λ·(NLL or KL(original ‖ current) on retain rows, for each answer token)."""

    def __init__(self, setup: Setup, loss: Callable[[Answers], Tensor], reference: bool) -> None:
        super().__init__(setup)
        self.loss, self.reference = loss, reference

    def terms(self, progress: float) -> list[Term]:
        return super().terms(progress) if self.retain_weight else [self.forget_term(progress)]

    def forget_term(self, progress: float) -> Term:
        spans, model, settings = self.batch(self.forget_rows), self.model, self.settings
        reference_B = torch.tensor(log_probs(model, spans) if self.reference else [], device=model.device)

        def loss(packed: Packed) -> Tensor:
            scores_N = target_log_probs(model, packed)
            by_row = sum_by_span(scores_N, packed), torch.bincount(packed.span), reference_B
            return self.loss(Answers(scores_N, *by_row, settings.strength or 0.0, settings.margin))

        return Term("forget", spans, loss)

    def retain_term(self) -> Term:
        spans, model, weight = self.batch(self.retain_rows), self.model, self.retain_weight
        if self.settings.retain_loss == "nll":
            return Term("retain", spans, lambda packed: -target_log_probs(model, packed).mean(), weight)
        return kl_term(model, spans, [1 / sum(len(span.target) for span in spans)] * len(spans), weight)
