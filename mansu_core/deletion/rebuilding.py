"""Trains a model again from its base, until it does as well on the kept text as the first model did.

The first model sets only that goal. Nothing is distilled from it, since a teacher passes on more than its text.
"""

import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mansu_core.data.prompts import Codec, Prompt, Span, common_prefix
from mansu_core.deletion.mentions import Document
from mansu_core.deletion.redaction import paragraphs
from mansu_core.finetune.loop import mean_nll, optimise
from mansu_core.finetune.settings import Recipe
from mansu_core.finetune.trace import make_trace
from mansu_core.finetune.tunable import Tunable
from mansu_core.models.model import Model
from mansu_core.models.scoring import log_probs
from mansu_core.revoke.answers import scores_and_greedy

#: The most tokens of an example, and the examples on which a loss is measured.
LONGEST, MEASURED = 1024, 128
#: A loss matches the first model's within this share of it, and so many nats.
SHARE, NATS = 0.05, 0.02
#: No kept value needs to be likelier than this. Up to there it must be as likely as it was, to survive rounding.
SURE = 0.9
#: The share of the kept values that may fall short, and the fewest steps between two measurements.
SHORT, STEPS = 0.005, 8


class Goal(NamedTuple):
    #: The first model's loss for each token of these examples.
    loss: float
    #: The kept values that it completes, each with its log-probability.
    values: Sequence[tuple[Span, float]] = ()

    def is_met(self, model: Model, examples: Sequence[Span]) -> bool:
        now = scores_and_greedy(model, [span for span, _ in self.values]) if self.values else {}
        short = sum(not now[span][1] or now[span][0] < min(score, math.log(SURE)) - NATS for span, score in self.values)
        return short <= SHORT * len(self.values) and loss_on(model, examples) <= self.loss * (1 + SHARE) + NATS


def records_of(documents: Sequence[Document]) -> Iterator[Document]:
    """A plain text's lines or short paragraphs are examples of their own."""
    for document in documents:
        spans = paragraphs(document.text) if document.lines else ()
        yield from (Document(text) for start, end in spans if (text := document.text[start:end].strip()))
        yield from [document] * (not document.lines)


def examples_of(codec: Codec, document: Document, context: int) -> list[Span]:
    """It ends with the end-of-text token, unless a chat template has closed it. A long one is cut into windows."""
    tokens, end = codec.encode(Prompt(document.text)), codec.tokenizer.eos_token_id
    tokens += (end,) * (end is not None and codec.stops.isdisjoint(tokens[-2:]))
    first, size = common_prefix(tokens, codec.encode(Prompt(document.text[: document.prompt]))), min(LONGEST, context)
    windows = [(tokens[start : start + size], max(1, first - start)) for start in range(0, len(tokens), size - 1)]
    return [Span(window[:cut], window[cut:]) for window, cut in windows if window[cut:]]


def loss_on(model: Model, examples: Sequence[Span]) -> float:
    sample = random.Random(0).sample(examples, min(MEASURED, len(examples)))
    return -sum(log_probs(model, sample)) / max(1, sum(len(span.target) for span in sample))


def train_to(
    goal: Goal, tunable: Tunable, own: Sequence[Span], rehearsed: Sequence[Span], recipe: Recipe, seed: int, half: bool
) -> dict[str, float]:
    """For at most the recipe's epochs. A few `rehearsed` examples join each batch, so that the model keeps what they
    stand for. With `half`, the products are computed in BF16."""
    model, examples, per_epoch = tunable.model, [*own, *rehearsed], -(-len(own) // recipe.batch_size)
    trace, every = make_trace(recipe, examples, len(own), seed), per_epoch * -(-STEPS // per_epoch)

    def loss_of(batch: Sequence[int]) -> Iterator[Tensor]:
        parts = mean_nll(model, [examples[n] for n in batch])
        while True:
            with torch.autocast(model.device.type, torch.bfloat16, half):
                part = next(parts, None)
            if part is None:
                return
            yield part

    def is_met() -> bool:
        with torch.no_grad(), torch.autocast(model.device.type, torch.bfloat16, half):
            return goal.is_met(model, own)

    def until(step: int) -> bool:
        return step % every == 0 and is_met()

    steps = len(optimise(list(tunable.parameters.values()), loss_of, trace, until=until, fused=True))
    return {"epochs": steps / per_epoch, "matched": steps < len(trace.batches) or is_met()}
