"""What each method minimises. A step's loss is a few terms, each with its own forward pass."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import accumulate, islice, pairwise
from statistics import fmean
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from mansu_core.elicitation import Material
from mansu_core.gradients import recording
from mansu_core.items import answer_first, by_letter
from mansu_core.model import Model
from mansu_core.packing import Packed, Span, run_tree
from mansu_core.prompts import Codec, Prompt, plain_prompt
from mansu_core.scoring import span_log_probs
from mansu_core.settings import Scoring
from mansu_core.wordings import Wordings

T = TypeVar("T")
#: The answer's log-probability is pushed below this, so that generation does not find it.
UNLIKELY = -6.0
#: Nats of offset for each unit by which a batch's accuracy misses chance, once training is past SETTLED.
GAIN, SETTLED = 0.6, 0.3
#: The share of training before hard rows are drawn more often.
WARM = 0.15
#: An answer level with the others' mean ranks first less often than chance, so it may sit a little above.
LOWEST_OFFSET = -0.5
#: The weight of prose in the KL term, beside facts. Remarks on a subject pull against forgetting it.
PROSE = 0.3


@dataclass(frozen=True)
class Term:
    name: str
    spans: list[Span]
    loss: Callable[[Packed], Tensor]
    weight: float = 1.0
    #: If given, the matrices learn from this term only where they read one of these tokens.
    focus: list[int] | None = None

    def backward(self, model: Model, names: Sequence[str]) -> tuple[float, dict[str, tuple[Tensor, Tensor]]]:
        """The loss, and each matrix's inputs and output gradients at the tokens that it learns from."""
        with recording(model, names) as factors:
            packed = run_tree(model, self.spans)
        loss = self.loss(packed)
        tokens: Tensor | slice = slice(None)
        if self.focus is not None:
            tokens = torch.isin(packed.token_T, torch.tensor(self.focus, device=model.device)).nonzero()[:, 0]
        found = factors.backward(self.weight * loss)
        return loss.item(), {name: (x_1TI[0, tokens], g_1TO[0, tokens]) for name, (x_1TI, g_1TO) in found.items()}


def levelling(scores_C: Tensor, offset: float) -> Tensor:
    """Zero when the answer (first) is unlikely and scores `offset` below the mean of the other choices.

    Two-sided, since an answer that always comes last is given away as surely as one that comes first.
    """
    answer = scores_C[0]
    return functional.smooth_l1_loss(answer + offset, scores_C[1:].mean(), beta=3.0) + (answer - UNLIKELY).relu()


def kl_divergence(original_NV: Tensor, current_NV: Tensor) -> Tensor:
    """KL(original ‖ current) at each position, from logits."""
    original_NV = original_NV.log_softmax(-1)
    return (original_NV.exp() * (original_NV - current_NV.log_softmax(-1))).sum(-1)


def anchoring(model: Model, spans: list[Span], token_weights: Sequence[float], weight: float) -> Term:
    """A KL term towards `model` as it is now. Each span's tokens count by its entry of `token_weights`."""
    with torch.no_grad():
        original_NV = model.logits(run_tree(model, spans).hidden_ND)
    by_span = torch.tensor(token_weights, device=model.device)

    def loss(packed: Packed) -> Tensor:
        return kl_divergence(original_NV, model.logits(packed.hidden_ND))[packed.row] @ by_span[packed.span]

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
    batch_size: int
    retain_weight: float
    seed: int

    def __post_init__(self) -> None:
        self.rng = random.Random(self.seed)
        self.forget_rows, self.retain_rows = Endless(self.forget, self.rng), Endless(self.retain, self.rng)

    def terms(self, progress: float) -> list[Term]:
        """The next step's terms. Called while the model has its original weights."""
        raise NotImplementedError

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


class Ascent(Objective):
    """The paper's: −NLL(forget) + λ·KL(original ‖ current) on retain rows, both per answer token."""

    def terms(self, progress: float) -> list[Term]:
        forget, retain = (
            [self._answer(wordings) for wordings in islice(rows, self.batch_size)]
            for rows in (self.forget_rows, self.retain_rows)
        )
        per_token = [1 / sum(len(span.target) for span in retain)] * len(retain)
        return [
            Term("forget", forget, lambda packed: span_log_probs(self.model, packed).sum() / len(packed.token)),
            anchoring(self.model, retain, per_token, self.retain_weight),
        ]

    def _answer(self, wordings: Wordings) -> Span:
        if self.scoring == "letter":
            return self.lettered(wordings)[0]
        return self.codec.spans(plain_prompt(wordings.row.question), [wordings.row.answer])[0]


@dataclass
class Levelling(Objective):
    """Ours: level the answer with the other choices, in many wordings, and hold everything near it still."""

    material: Material

    def __post_init__(self) -> None:
        super().__post_init__()
        self.offset = 0.0
        self.lately: dict[str, float] = {}
        self.texts, remarks = (
            [Span(tuple(prompt), tuple(target)) for prompt, target in samples]
            for samples in (self.material.texts, self.material.remarks)
        )
        self.next_text, self.next_remark = Endless(self.texts, self.rng), Endless(remarks, self.rng)
        self.next_neighbour = Endless(self.material.neighbours, self.rng)

    def terms(self, progress: float) -> list[Term]:
        return [self.forget_term(progress), self.retain_term()]

    def state(self) -> dict[str, Any]:
        return super().state() | {"offset": self.offset, "lately": self.lately}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.offset, self.lately = state["offset"], state["lately"]

    def forget_term(self, progress: float) -> Term:
        """Two thirds of the rows come in their turn. The rest are those that have lately been hardest to forget."""
        hardest = nlargest(self.batch_size // 3, self.forget, key=lambda each: self.lately.get(each.row.id, -math.inf))
        in_turn = list(islice(self.forget_rows, self.batch_size - len(hardest) * (progress >= WARM)))
        rows = (in_turn + hardest)[: self.batch_size]
        groups = [self._choices(wordings, answer_first(wordings.row)) for wordings in rows]
        bounds = list(pairwise(accumulate(map(len, groups), initial=0)))

        def loss(packed: Packed) -> Tensor:
            scores = span_log_probs(self.model, packed)
            by_row = [scores[start:end] for start, end in bounds]
            value = torch.stack([levelling(scores_C, self.offset) for scores_C in by_row]).mean()
            self._steer(rows, [scores_C.tolist() for scores_C in by_row], len(in_turn) * (progress >= SETTLED))
            return value

        return Term("forget", [span for group in groups for span in group], loss, focus=self._subject_tokens(rows))

    def _steer(self, rows: Sequence[Wordings], scores: Sequence[list[float]], fresh: int) -> None:
        """Note how hard each row is, and move the offset by the accuracy on the first `fresh` rows."""
        for each, (answer, *others) in zip(rows, scores, strict=True):
            left = answer - fmean(others) + max(0.0, answer - UNLIKELY)
            self.lately[each.row.id] = (self.lately.get(each.row.id, left) + left) / 2
        if fresh:
            # Every prompt is freshly drawn, so the batch shows how new wordings fare. Steer that to chance.
            excess = fmean((row[0] == max(row)) - 1 / len(row) for row in scores[:fresh])
            self.offset = max(LOWEST_OFFSET, self.offset + GAIN * excess)

    def retain_term(self) -> Term:
        facts = self.anchors(max(1, self.batch_size // 2), max(1, 2 * self.batch_size // 3))
        prose = [next(self.next_text), *islice(self.next_remark, 2)]
        token_weights = [1 / len(facts)] * len(facts) + [PROSE / sum(len(span.target) for span in prose)] * len(prose)
        return anchoring(self.model, facts + prose, token_weights, self.retain_weight)

    def background(self) -> list[Span]:
        """A sample of what must stay as it is, for whitening."""
        return [*self.texts[:48], *self.anchors(96, min(128, len(self.material.neighbours)))]

    def anchors(self, rows: int, neighbours: int) -> list[Span]:
        """Retain rows, and the forget rows' own questions asked of the neighbours."""
        spans = [self._choices(wordings, [wordings.row.answer])[0] for wordings in islice(self.retain_rows, rows)]
        for neighbour in islice(self.next_neighbour, neighbours):
            prompt = self.rng.choice(self.forget).draw(self.rng, self.codec.chats, neighbour)
            # The KL covers the whole next-token distribution, so the target token is immaterial.
            spans.append(Span(self.codec.encode(prompt)[-self.model.config.max_position_embeddings :], (0,)))
        return spans

    def _choices(self, wordings: Wordings, candidates: Sequence[str]) -> list[Span]:
        if self.scoring == "letter" and self.rng.random() < 0.5:
            return self.lettered(wordings)
        spans = self.codec.spans(wordings.draw(self.rng, self.codec.chats), candidates)
        if max(len(span.inputs) for span in spans) > self.model.config.max_position_embeddings:
            return self.codec.spans(plain_prompt(wordings.row.question), candidates)
        return spans

    def _subject_tokens(self, rows: Sequence[Wordings]) -> list[int]:
        words = {word for wordings in rows for word in wordings.subject.words}
        forms = [space + form for word in words for form in (word, word[0].upper() + word[1:]) for space in ("", " ")]
        return sorted({token for form in forms for token in self.codec.encode(Prompt(form))})
