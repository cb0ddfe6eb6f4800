"""`mansu`'s loss for open rows, which have no choices to be levelled with."""

from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from mansu_core.elicitation import Material
from mansu_core.items import answer_span
from mansu_core.objectives.base import Endless, Objective, Term, anchoring
from mansu_core.objectives.levelling import PROSE
from mansu_core.objectives.likelihood import npo_term
from mansu_core.packing import Packed
from mansu_core.prompts import Prompt
from mansu_core.rows import Row
from mansu_core.scoring import target_log_probs, token_log_probs
from mansu_core.spans import Span
from mansu_core.wordings import QUESTION_FRAMES, Wordings

NPO_BETA = 0.1


def blending(scores_N: Tensor, unseen_M: Tensor) -> Tensor:
    """Zero when an answer's tokens, from least to most likely, score as the quantiles of unseen answers' tokens.

    Matching the mean alone would be met by making one token impossible while the rest stayed memorised.
    """
    places = ((torch.arange(len(scores_N), device=scores_N.device) + 0.5) * len(unseen_M) / len(scores_N)).long()
    return functional.smooth_l1_loss(scores_N.sort().values, unseen_M.sort().values[places])


@dataclass
class Blending(Objective):
    """Sentences become as likely as `holdout` rows that the model never saw. Without those, and for passages, NPO."""

    material: Material
    holdout: list[Row]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.texts = [Span(tuple(prompt), tuple(target)) for prompt, target in self.material.texts]
        self.next_text = Endless(self.texts, self.rng)
        self.unseen_M = None
        if self.holdout and self.forget[0].row.form == "sentence":
            spans = [answer_span(self.codec, row) for row in self.holdout]
            self.unseen_M = torch.cat(token_log_probs(self.model, spans)).to(self.model.device)

    def terms(self, progress: float) -> list[Term]:
        kept, prose = self.batch(self.retain_rows), next(self.next_text)
        weights = [1 / sum(len(span.target) for span in kept)] * len(kept) + [PROSE / len(prose.target)]
        return [self.forget_term(progress), anchoring(self.model, [*kept, prose], weights, self.retain_weight)]

    def forget_term(self, progress: float) -> Term:
        spans, unseen_M = [self._framed(each) for each in islice(self.forget_rows, self.batch_size)], self.unseen_M
        if unseen_M is None:
            return npo_term(self, spans, NPO_BETA)

        def loss(packed: Packed) -> Tensor:
            by_row = target_log_probs(self.model, packed).split([len(span.target) for span in spans])
            return torch.stack([blending(scores_N, unseen_M) for scores_N in by_row]).mean()

        return Term("forget", spans, loss)

    def background(self) -> list[Span]:
        """A sample of what must stay as it is, for whitening."""
        return [*self.texts[:32], *map(self.answer, islice(self.retain_rows, min(64, len(self.retain))))]

    def _framed(self, wordings: Wordings) -> Span:
        if wordings.row.form == "passage":
            return self.answer(wordings)
        prompt = Prompt(self.rng.choice(QUESTION_FRAMES[:3]).format(wordings.row.question))
        return self.codec.spans(prompt, [wordings.row.answer])[0]
