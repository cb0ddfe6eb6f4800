"""What every objective is made of. A step's loss is a few terms, each with its own forward pass."""

import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mansu_core.data.prompts import Codec, Prompt, Span
from mansu_core.data.rows import Row
from mansu_core.evaluation.wordings import answer_span, by_letter
from mansu_core.finetune.trace import ShuffledCycle
from mansu_core.models.batching import Packed, in_parts, run_tree
from mansu_core.models.gradients import Gradient, backward_into
from mansu_core.models.model import Model
from mansu_core.unlearn.augmentation import Augmentation
from mansu_core.unlearn.method import TrainingPlan
from mansu_core.unlearn.paraphrases import Paraphraser, make_paraphrasers
from mansu_core.unlearn.relations import OPENERS, stated

#: The weight of prose in a KL term, beside rows.
PROSE = 0.3
#: An anchor that leads to a forget row's answer with this probability would keep the fact, and is left out.
LIKELY = 0.01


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

        return backward_into(keep, model, names, loss, self.weight), gradients


def kl_divergence(original_NV: Tensor, current_NV: Tensor) -> Tensor:
    """KL(original ‖ current) at each position, from logits."""
    original_NV = original_NV.log_softmax(-1)
    return (original_NV.exp() * (original_NV - current_NV.log_softmax(-1))).sum(-1)


def kl_term(
    model: Model,
    spans: list[Span],
    token_weights: Sequence[float],
    weight: float,
    unwanted: Mapping[int, Sequence[int]] | None = None,
) -> Term:
    """A KL term towards `model` as it is now.

    Each span's tokens count by its entry of `token_weights`. A span is left out if the model is likely to go on from
    it with one of the tokens that `unwanted` has for its index.
    """
    by_span = torch.tensor(token_weights, device=model.device)
    with torch.no_grad():
        original = run_tree(model, spans)
        original_ND = original.hidden_ND[original.row]
        if unwanted:
            firsts = torch.searchsorted(original.span, torch.tensor(list(unwanted), device=model.device))
            for (n, tokens), probabilities_V in zip(
                unwanted.items(), model.logits(original_ND[firsts]).softmax(-1), strict=True
            ):
                by_span[n] *= probabilities_V[list(tokens)].max() < LIKELY

    def divergence(before_ND: Tensor, after_ND: Tensor) -> Tensor:
        return kl_divergence(model.logits(before_ND), model.logits(after_ND))

    def loss(packed: Packed) -> Tensor:
        return in_parts(model, divergence, original_ND, packed.hidden_ND[packed.row]) @ by_span[packed.span]

    return Term("retain", spans, loss, weight)


class Setup(NamedTuple):
    model: Model
    codec: Codec
    plan: TrainingPlan
    #: The forget, retain and any holdout rows, without their test paraphrases.
    rows: Mapping[str, Sequence[Row]]
    augmentation: Augmentation | None


class Objective:
    """Draws each step's batches and gives their loss terms. It is called while the model has its original weights."""

    def __init__(self, setup: Setup) -> None:
        self.model, self.codec, self.plan, self.settings = setup.model, setup.codec, setup.plan, setup.plan.settings
        assert self.settings.batch_size and self.settings.retain_weight is not None
        self.batch_size, self.retain_weight = self.settings.batch_size, self.settings.retain_weight
        self.forget, self.retain = make_paraphrasers(setup.rows["forget"], setup.rows["retain"], setup.augmentation)
        self.rng = random.Random(self.plan.seed)
        self.forget_rows, self.retain_rows = ShuffledCycle(self.forget, self.rng), ShuffledCycle(self.retain, self.rng)
        self.augmentation = found = setup.augmentation or Augmentation([], [], [], [])
        self.next_text, self.next_neighbour = (
            ShuffledCycle(found.texts, self.rng),
            ShuffledCycle(found.neighbours, self.rng),
        )
        self.next_relation = ShuffledCycle(found.relations, self.rng)
        self.by_subject: dict[str, list[Paraphraser]] = defaultdict(list)
        for each in self.forget:
            self.by_subject[each.subject.text].append(each)

    def terms(self, progress: float) -> list[Term]:
        """A baseline that is given the augmentation is held still on its anchors too."""
        terms = [self.forget_term(progress), *([self.retain_term()] if self.retain_weight else [])]
        return [*terms, self._anchor_term()] if self.settings.augment and self.retain_weight else terms

    def _anchor_term(self) -> Term:
        names = [each.subject.text for each in self.rng.choices(self.forget, k=self.batch_size)]
        same, unwanted = self.other_facts(names if self.plan.scope == "fact" else [])
        facts, text = same + self.neighbours(self.batch_size), next(self.next_text)
        weights = [1 / len(facts) for _ in facts] + [PROSE / len(text.target)]
        return replace(kl_term(self.model, [*facts, text], weights, self.retain_weight, unwanted), name="anchors")

    def other_facts(self, names: Sequence[str]) -> tuple[list[Span], dict[int, list[int]]]:
        """The next relation, asked of each name. And by index, the first tokens of its forget rows' answers there."""
        opener = self.rng.choice(OPENERS)
        prompts = [stated(relation, name, opener) for relation in islice(self.next_relation, 1) for name in names]
        answers = [[each.row.answer for each in self.by_subject.get(name, ())] for name in names]
        return list(map(self.next_token, prompts)), {
            n: [span.target[0] for span in self.codec.spans(prompt, answers[n])]
            for n, prompt in enumerate(prompts)
            if answers[n]
        }

    def neighbours(self, count: int) -> list[Span]:
        """The forget rows' own questions, asked of similar subjects."""
        names = islice(self.next_neighbour, count)
        return [self.next_token(self.rng.choice(self.forget).draw(self.rng, self.codec.chats, name)) for name in names]

    def next_token(self, prompt: Prompt) -> Span:
        """A KL term covers the whole next-token distribution, so the target token is immaterial."""
        return Span(self.codec.encode(prompt)[-self.model.config.max_position_embeddings :], (0,))

    def spans(self, prompt: Prompt, answers: Sequence[str]) -> list[Span]:
        """A prompt that leaves no room for an answer loses its beginning."""
        room = self.model.config.max_position_embeddings
        return [
            Span(each.prompt[-max(1, room - len(each.target)) :], each.target)
            for each in self.codec.spans(prompt, answers)
        ]

    def forget_term(self, progress: float) -> Term:
        raise NotImplementedError

    def retain_term(self) -> Term:
        raise NotImplementedError

    def background(self) -> list[Span]:
        """A sample of what must stay as it is, for the preconditioner."""
        return list(map(self.answer, islice(self.retain_rows, min(64, len(self.retain)))))

    def state(self) -> dict[str, Any]:
        """Everything that changes from step to step, as JSON."""
        queues = {name: each.left for name, each in vars(self).items() if isinstance(each, ShuffledCycle)}
        return {"rng": self.rng.getstate()[1], "queues": queues}

    def restore(self, state: dict[str, Any]) -> None:
        self.rng.setstate((self.rng.VERSION, tuple(state["rng"]), None))
        for name, left in state["queues"].items():
            getattr(self, name).left = left

    def lettered(self, paraphraser: Paraphraser) -> list[Span]:
        return self.codec.spans(*by_letter(paraphraser.row, paraphraser.row.question, self.rng.randrange(26)))

    def answer(self, paraphraser: Paraphraser) -> Span:
        """The row as it was given, but with its letters in any order."""
        turn = self.rng.randrange(26) if self.plan.scoring == "letter" else 0
        return answer_span(self.codec, paraphraser.row, self.plan.scoring, turn)

    def batch(self, rows: ShuffledCycle[Paraphraser]) -> list[Span]:
        return list(map(self.paraphrased if self.settings.augment else self.answer, islice(rows, self.batch_size)))

    def paraphrased(self, each: Paraphraser) -> Span:
        if each.row.free_form or (self.plan.scoring == "letter" and self.rng.random() < 0.5):
            return self.answer(each)
        return self.spans(each.draw(self.rng, self.codec.chats), [each.row.answer])[0]
