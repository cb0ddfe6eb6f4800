"""`mansu`'s objective for free-form answers and documents, which have no choices to be compared with."""

from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from mansu_core.data.prompts import Prompt, Span
from mansu_core.evaluation.wordings import answer_span
from mansu_core.finetune.losses import npo
from mansu_core.models.batching import Packed
from mansu_core.models.scoring import log_probs, span_log_probs, target_log_probs, token_log_probs
from mansu_core.unlearn.objectives.base import PROSE, Objective, Setup, Term, kl_term
from mansu_core.unlearn.paraphrases import QUESTION_FRAMES, Paraphraser


def quantile_matching_loss(scores_N: Tensor, unseen_M: Tensor) -> Tensor:
    """Zero when an answer's tokens, from least to most likely, score as the quantiles of unseen answers' tokens.

    Matching the mean alone would be met by making one token impossible while the rest stayed memorised.
    """
    places = ((torch.arange(len(scores_N), device=scores_N.device) + 0.5) * len(unseen_M) / len(scores_N)).long()
    return functional.smooth_l1_loss(scores_N.sort().values, unseen_M.sort().values[places])


class QuantileMatching(Objective):
    """Sentences become as likely as `holdout` rows that the model never saw. Without those, and for passages, NPO."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.unseen_M = None
        if setup.rows.get("holdout") and self.forget[0].row.form == "sentence":
            spans = [answer_span(self.codec, row) for row in setup.rows["holdout"]]
            self.unseen_M = torch.cat(token_log_probs(self.model, spans)).to(self.model.device)

    def terms(self, progress: float) -> list[Term]:
        kept, prose = list(map(self.answer, islice(self.retain_rows, self.batch_size))), next(self.next_text)
        weights = [1 / sum(len(span.target) for span in kept)] * len(kept) + [PROSE / len(prose.target)]
        return [self.forget_term(progress), kl_term(self.model, [*kept, prose], weights, self.retain_weight)]

    def forget_term(self, progress: float) -> Term:
        spans, unseen_M = [self._framed(each) for each in islice(self.forget_rows, self.batch_size)], self.unseen_M
        if unseen_M is None:
            reference_B = torch.tensor(log_probs(self.model, spans), device=self.model.device)
            return Term("forget", spans, lambda packed: npo(span_log_probs(self.model, packed), reference_B))

        def loss(packed: Packed) -> Tensor:
            by_row = target_log_probs(self.model, packed).split([len(span.target) for span in spans])
            return torch.stack([quantile_matching_loss(scores_N, unseen_M) for scores_N in by_row]).mean()

        return Term("forget", spans, loss)

    def background(self) -> list[Span]:
        return [*self.augmentation.texts[:32], *super().background()]

    def _framed(self, paraphraser: Paraphraser) -> Span:
        if paraphraser.row.form == "passage":
            return self.answer(paraphraser)
        if paraphraser.row.chat and self.rng.random() < 0.5:
            return self.answer(paraphraser)
        prompt = Prompt(self.rng.choice(QUESTION_FRAMES[:3]).format(paraphraser.row.question))
        return self.codec.spans(prompt, [paraphraser.row.answer])[0]
