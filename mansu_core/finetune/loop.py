"""The AdamW fine-tuning loop. A trace gives the same bits from the same start on the same device."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import torch
from safetensors.torch import load, save
from torch import Tensor, nn
from transformers import get_scheduler

from mansu_core.data.prompts import Codec, Prompt, Span
from mansu_core.errors import MansuError
from mansu_core.finetune.trace import Trace
from mansu_core.finetune.tunable import Tunable
from mansu_core.models.batching import run_tree, split_trees
from mansu_core.models.model import Model
from mansu_core.models.scoring import span_log_probs
from mansu_core.progress import Snapshot, last_snapshot, offer_snapshot, track

#: A batch's loss, in parts that are each small enough for one backward pass.
BatchLoss = Callable[[Sequence[int]], Iterable[Tensor]]


def optimise(
    parameters: Sequence[nn.Parameter],
    loss_of: BatchLoss,
    trace: Trace,
    after_step: Callable[[int], None] | None = None,
    until: Callable[[int], bool] = lambda _: False,
    fused: bool = False,
) -> list[float]:
    """Moves `parameters` in place, `until` it is told to stop after a step, and returns each step's loss. The `fused`
    kernel is faster, and gives other bits than a stored trace had.

    A run with `after_step` takes no snapshots, since they would lack whatever that function keeps.
    """
    o = trace.optimiser
    adam = torch.optim.AdamW(
        parameters, o.learning_rate, (o.beta1, o.beta2), o.adam_epsilon, o.weight_decay, fused=fused or None
    )
    name = "constant_with_warmup" if o.schedule == "constant" else o.schedule
    (schedule,) = get_scheduler(name, adam, o.warmup_steps, len(trace.batches)).lr_lambdas
    losses: list[float] = []
    if saved := last_snapshot():
        losses = saved.values["losses"]
        restore_adam(adam, load(saved.parts["optimiser"]))

    def snapshot() -> Snapshot:
        return Snapshot({"losses": losses}, {"optimiser": save({k: t.cpu() for k, t in adam_state(adam).items()})})

    for step in track(range(len(losses), len(trace.batches)), "training"):
        losses.append(0.0)
        with torch.random.fork_rng():
            torch.manual_seed(trace.seed + step)
            for part in loss_of(trace.batches[step]):
                part.backward()
                losses[-1] += part.item()
        if not nn.utils.clip_grad_norm_(parameters, o.max_grad_norm or torch.inf).isfinite():
            raise MansuError("The loss's gradient is not finite. Lower the learning rate, or check the weights.")
        adam.param_groups[0]["lr"] = o.learning_rate * schedule(step)
        adam.step()
        adam.zero_grad()
        if until(step + 1):
            break
        after_step(step + 1) if after_step else offer_snapshot(snapshot)
    return losses


def adam_state(adam: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Its parameters and its moments."""
    state = {f"{n}/value": parameter.data for n, parameter in enumerate(adam.param_groups[0]["params"])}
    return state | {
        f"{n}/{name}": value for n, own in adam.state_dict()["state"].items() for name, value in own.items()
    }


def restore_adam(adam: torch.optim.Optimizer, state: Mapping[str, Tensor]) -> None:
    moments: dict[int, dict[str, Tensor]] = {}
    for key, tensor in state.items():
        number, name = key.split("/")
        if name == "value":
            adam.param_groups[0]["params"][int(number)].data.copy_(tensor)
        else:
            moments.setdefault(int(number), {})[name] = tensor
    adam.load_state_dict({**adam.state_dict(), "state": moments})


def example_span(codec: Codec, prompt: Prompt, answer: str) -> Span:
    """The loss covers the answer and the end-of-text token after it."""
    end = () if codec.tokenizer.eos_token_id is None else (codec.tokenizer.eos_token_id,)
    (span,) = codec.spans(prompt, [answer])
    return Span(span.prompt, span.target + end)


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
        return optimise(list(tunable.parameters.values()), loss_of, trace)
    finally:
        tunable.model.hf.eval()
