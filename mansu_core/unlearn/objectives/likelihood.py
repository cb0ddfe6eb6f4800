"""The objectives of the methods that are a loss on the forget answers, beside the usual retain term."""

from collections.abc import Callable

import torch
from torch import Tensor

from mansu_core.models.batching import Packed, in_parts, run_tree
from mansu_core.models.scoring import log_probs, sum_by_span, target_log_probs
from mansu_core.unlearn.method import Answers, Predictions
from mansu_core.unlearn.objectives.base import Objective, Setup, Term, kl_term


class Retaining(Objective):
    """The forget loss + λ·(NLL or KL(original ‖ current) on retain rows, for each answer token)."""

    def retain_term(self) -> Term:
        spans, model, weight = self.batch(self.retain_rows), self.model, self.retain_weight
        if self.settings.retain_loss == "nll":
            return Term("retain", spans, lambda packed: -target_log_probs(model, packed).mean(), weight)
        return kl_term(model, spans, [1 / sum(len(span.target) for span in spans)] * len(spans), weight)


class Likelihood(Retaining):
    def __init__(self, setup: Setup, loss: Callable[[Answers], Tensor], reference: bool) -> None:
        super().__init__(setup)
        self.loss, self.reference = loss, reference

    def forget_term(self, progress: float) -> Term:
        spans, model, settings = self.batch(self.forget_rows), self.model, self.settings
        reference_B = torch.tensor(log_probs(model, spans) if self.reference else [], device=model.device)

        def loss(packed: Packed) -> Tensor:
            scores_N = target_log_probs(model, packed)
            by_row = sum_by_span(scores_N, packed), torch.bincount(packed.span), reference_B
            return self.loss(Answers(scores_N, *by_row, settings.strength or 0.0, settings.margin))

        return Term("forget", spans, loss)


class Distillation(Retaining):
    def __init__(self, setup: Setup, loss: Callable[[Predictions], Tensor]) -> None:
        super().__init__(setup)
        self.loss = loss

    def forget_term(self, progress: float) -> Term:
        spans, model, strength = self.batch(self.forget_rows), self.model, self.settings.strength or 0.0
        with torch.no_grad():
            original_ND = run_tree(model, spans).hidden_ND

        def by_token(after_ND: Tensor, before_ND: Tensor, tokens_N: Tensor) -> Tensor:
            return self.loss(Predictions(model.logits(after_ND), model.logits(before_ND), tokens_N, strength))

        def loss(packed: Packed) -> Tensor:
            return in_parts(model, by_token, packed.hidden_ND[packed.row], original_ND[packed.row], packed.token).mean()

        return Term("forget", spans, loss)
