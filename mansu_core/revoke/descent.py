"""T: the AdamW run that a trace describes. From the same start on the same device it gives the same bits."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn
from transformers import get_scheduler

from mansu_core.errors import MansuError
from mansu_core.model import Model
from mansu_core.packing import Span, run_tree, split_trees
from mansu_core.progress import track
from mansu_core.prompts import Codec
from mansu_core.revoke.papers import Question
from mansu_core.revoke.trace import Trace
from mansu_core.revoke.tuning import Tunable
from mansu_core.scoring import span_log_probs

#: A batch's loss, in parts that are each small enough for one backward pass.
BatchLoss = Callable[[Sequence[int]], Iterable[Tensor]]


def descend(parameters: Sequence[nn.Parameter], loss_of: BatchLoss, trace: Trace) -> Iterator[float]:
    """Moves `parameters` in place, and yields the loss after each step."""
    o = trace.optimiser
    adam = torch.optim.AdamW(parameters, o.learning_rate, (o.beta1, o.beta2), o.adam_epsilon, o.weight_decay)
    name = "constant_with_warmup" if o.schedule == "constant" else o.schedule
    schedule = get_scheduler(name, adam, o.warmup_steps, len(trace.batches))
    for step in track(range(len(trace.batches)), "training"):
        total = 0.0
        with torch.random.fork_rng():
            torch.manual_seed(trace.seed + step)
            for part in loss_of(trace.batches[step]):
                part.backward()
                total += part.item()
        size = nn.utils.clip_grad_norm_(parameters, o.max_grad_norm or torch.inf)
        if size.isfinite():
            adam.step()
        adam.zero_grad()
        if not size.isfinite():
            raise MansuError("The loss's gradient is not finite. Lower the learning rate, or check the weights.")
        schedule.step()
        yield total


def example_spans(codec: Codec, examples: Sequence[Question]) -> list[Span]:
    """The loss covers the answer and the end-of-text token after it."""
    end = () if codec.tokenizer.eos_token_id is None else (codec.tokenizer.eos_token_id,)
    spans = [codec.spans(example.prompt, example.continuations)[0] for example in examples]
    return [Span(span.prompt, span.target + end) for span in spans]


def mean_nll(model: Model, spans: Sequence[Span]) -> Iterator[Tensor]:
    """The mean over all target tokens, in parts."""
    tokens = sum(len(span.target) for span in spans)
    for group in split_trees(spans):
        yield -span_log_probs(model, run_tree(model, [spans[n] for n in group])).sum() / tokens


def fine_tune(tunable: Tunable, spans: Sequence[Span], trace: Trace) -> list[float]:
    def loss_of(batch: Sequence[int]) -> Iterator[Tensor]:
        return mean_nll(tunable.model, [spans[n] for n in batch])

    tunable.model.hf.train()
    try:
        return list(descend(list(tunable.parameters.values()), loss_of, trace))
    finally:
        tunable.model.hf.eval()
