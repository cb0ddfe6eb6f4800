"""The losses that lower an answer's likelihood: gradient ascent, NPO and SimNPO."""

import torch
from torch import Tensor
from torch.nn import functional

from mansu_core.objectives.base import Objective, Term, anchoring
from mansu_core.packing import Packed
from mansu_core.scoring import log_probs, span_log_probs, target_log_probs
from mansu_core.spans import Span


def npo(log_p: Tensor, reference_log_p: Tensor, beta: float) -> Tensor:
    """−(2/β)·log σ(−β·log(p/p_ref))"""
    return -(2 / beta) * functional.logsigmoid(-beta * (log_p - reference_log_p)).mean()


def simnpo(log_p: Tensor, tokens: Tensor, beta: float, margin: float) -> Tensor:
    """−(2/β)·log σ(β·(per-token NLL − margin))"""
    return -(2 / beta) * functional.logsigmoid(beta * (-log_p / tokens - margin)).mean()


def orthogonal_part(gradient: Tensor, other: Tensor) -> Tensor:
    along = torch.vdot(gradient.flatten(), other.flatten()) / other.square().sum().clamp(min=1e-30)
    return gradient - along * other


class Ascent(Objective):
    """−NLL(forget) + λ·(NLL or KL(original ‖ current) on retain rows), all per answer token."""

    def terms(self, progress: float) -> list[Term]:
        forget = self.forget_term(self.batch(self.forget_rows))
        return [forget, self.retain_term(self.batch(self.retain_rows))] if self.retain_weight else [forget]

    def forget_term(self, spans: list[Span]) -> Term:
        return Term("forget", spans, lambda packed: target_log_probs(self.model, packed).mean())

    def retain_term(self, spans: list[Span]) -> Term:
        if self.settings.retain_loss == "nll":
            return Term(
                "retain", spans, lambda packed: -target_log_probs(self.model, packed).mean(), self.retain_weight
            )
        per_token = [1 / sum(len(span.target) for span in spans)] * len(spans)
        return anchoring(self.model, spans, per_token, self.retain_weight)


def npo_term(objective: Objective, spans: list[Span], beta: float) -> Term:
    model = objective.model
    reference = torch.tensor(log_probs(model, spans), device=model.device)
    return Term("forget", spans, lambda packed: npo(span_log_probs(model, packed), reference, beta))


class Npo(Ascent):
    def forget_term(self, spans: list[Span]) -> Term:
        assert self.settings.strength
        return npo_term(self, spans, self.settings.strength)


class SimNpo(Ascent):
    def forget_term(self, spans: list[Span]) -> Term:
        def loss(packed: Packed) -> Tensor:
            assert self.settings.strength
            log_p, tokens = span_log_probs(self.model, packed), torch.bincount(packed.span)
            return simnpo(log_p, tokens, self.settings.strength, self.settings.margin)

        return Term("forget", spans, loss)


class OrthogonalSimNpo(SimNpo):
    """GU (arXiv:2511.17100), with each matrix's retain gradient of the same step as the subspace to keep out of."""

    def guarded(self, forget: Tensor, retain: Tensor) -> Tensor:
        return orthogonal_part(forget, retain)
