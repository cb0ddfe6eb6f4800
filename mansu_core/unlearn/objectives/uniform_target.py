"""`mansu`'s objective for exams, whose questions have no subject: the answer becomes as likely as the other choices."""

import math
from collections.abc import Sequence
from heapq import nlargest
from itertools import accumulate, islice, pairwise
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mansu_core.data.prompts import Span
from mansu_core.evaluation.wordings import answer_first
from mansu_core.models.batching import Packed
from mansu_core.models.scoring import span_log_probs
from mansu_core.unlearn.objectives.base import PROSE, Objective, Setup, Term, kl_term
from mansu_core.unlearn.paraphrases import Paraphraser

#: The answer's log-probability is pushed below this, so that generation does not find it.
UNLIKELY = -6.0
#: Nats of offset for each unit by which a batch's accuracy misses chance, once training is past SETTLED.
GAIN, SETTLED = 0.6, 0.3
#: The share of training before hard rows are drawn more often.
WARM = 0.15
#: An answer level with the others' mean ranks first less often than chance, so it may sit a little above.
LOWEST_OFFSET = -0.5


def uniform_target_loss(scores_C: Tensor, offset: float) -> Tensor:
    """Zero when the answer (first) is unlikely and scores `offset` below the mean of the other choices.

    Two-sided, since an answer that always comes last is given away as surely as one that comes first.
    """
    answer = scores_C[0]
    return functional.smooth_l1_loss(answer + offset, scores_C[1:].mean(), beta=3.0) + (answer - UNLIKELY).relu()


class UniformTarget(Objective):
    """Applies the loss to many paraphrases of each fact, and holds everything near the fact still with a KL term."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.offset = 0.0
        self.lately: dict[str, float] = {}

    def state(self) -> dict[str, Any]:
        return super().state() | {"offset": self.offset, "lately": self.lately}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.offset, self.lately = state["offset"], state["lately"]

    def terms(self, progress: float) -> list[Term]:
        return [self.forget_term(progress), self.retain_term()]

    def forget_term(self, progress: float) -> Term:
        """Two thirds of the rows come in their turn. The rest are those that have lately been hardest to forget."""
        hardest = nlargest(self.batch_size // 3, self.forget, key=lambda each: self.lately.get(each.row.id, -math.inf))
        in_turn = list(islice(self.forget_rows, self.batch_size - len(hardest) * (progress >= WARM)))
        rows = (in_turn + hardest)[: self.batch_size]
        groups = [self._choices(paraphraser) for paraphraser in rows]
        bounds = list(pairwise(accumulate(map(len, groups), initial=0)))

        def loss(packed: Packed) -> Tensor:
            scores = span_log_probs(self.model, packed)
            by_row = [scores[start:end] for start, end in bounds]
            value = torch.stack([uniform_target_loss(scores_C, self.offset) for scores_C in by_row]).mean()
            self._steer(rows, [scores_C.tolist() for scores_C in by_row], len(in_turn) * (progress >= SETTLED))
            return value

        focus = self.codec.tokens_of([word for paraphraser in rows for word in paraphraser.subject.words])
        return Term("forget", [span for group in groups for span in group], loss, focus=sorted(focus))

    def _steer(self, rows: Sequence[Paraphraser], scores: Sequence[list[float]], fresh: int) -> None:
        """Note how hard each row is, and move the offset by the accuracy on the first `fresh` rows."""
        for each, (answer, *others) in zip(rows, scores, strict=True):
            left = answer - fmean(others) + max(0.0, answer - UNLIKELY)
            self.lately[each.row.id] = (self.lately.get(each.row.id, left) + left) / 2
        if fresh:
            # Every prompt is freshly drawn, so the batch shows how new paraphrases fare. Steer that to chance.
            excess = fmean((row[0] == max(row)) - 1 / len(row) for row in scores[:fresh])
            self.offset = max(LOWEST_OFFSET, self.offset + GAIN * excess)

    def retain_term(self) -> Term:
        facts = self.anchors(max(1, self.batch_size // 2), max(1, 2 * self.batch_size // 3))
        text = next(self.next_text)
        token_weights = [1 / len(facts)] * len(facts) + [PROSE / len(text.target)]
        return kl_term(self.model, [*facts, text], token_weights, self.retain_weight)

    def background(self) -> list[Span]:
        return [*self.augmentation.texts[:48], *self.anchors(96, min(128, len(self.augmentation.neighbours)))]

    def anchors(self, rows: int, neighbours: int) -> list[Span]:
        """Retain rows, and the forget rows' own questions asked of the neighbours."""
        return [*map(self.paraphrased, islice(self.retain_rows, rows)), *self.neighbours(neighbours)]

    def _choices(self, each: Paraphraser) -> list[Span]:
        if self.plan.scoring == "letter" and self.rng.random() < 0.5:
            return self.lettered(each)
        return self.spans(each.draw(self.rng, self.codec.chats), answer_first(each.row))
