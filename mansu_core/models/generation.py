"""Greedy and sampled decoding, free of the penalties that a model's own generation config may add.

Shapes: B prompts, T positions, D model width, V vocabulary.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from mansu_core.data.prompts import Span, Tokens
from mansu_core.models.batching import padded_batches, run_tree, split_trees
from mansu_core.models.model import Model
from mansu_core.models.prefixes import Continuations, read_prompts
from mansu_core.progress import track

#: The most positions, padding included, whose keys and values a batch holds.
BATCH_POSITIONS = 8192


@torch.no_grad()
def generate(
    model: Model,
    prompts: Sequence[Tokens],
    max_tokens: int,
    done: Callable[[int, list[int]], bool],
    temperatures: Sequence[float],
    seed: int = 0,
    along: Continuations | None = None,
    least: float = 0.0,
) -> list[Tokens]:
    """Continue each prompt, greedily if its temperature is 0, until `done(its index, its new tokens)`. A continuation
    that falls under the probability `least` before then is given up, and comes back empty."""
    generator = torch.Generator(model.device).manual_seed(seed)
    outputs: list[list[int]] = [[] for _ in prompts]
    probabilities = [1.0] * len(prompts)
    order = sorted(range(len(prompts)), key=lambda i: len(prompts[i]))
    for live in track(
        padded_batches(model, order, lambda i: len(prompts[i]) + max_tokens, BATCH_POSITIONS), "generating"
    ):
        if model.packs:
            hidden_BD, mask_BT, cache = read_prompts(model, [prompts[i] for i in live], along)
        while True:
            if not model.packs:
                packed = run_tree(model, [Span((*prompts[i], *outputs[i]), (0,)) for i in live])
                hidden_BD = packed.hidden_ND[packed.row]
            heat_B = torch.tensor([temperatures[i] for i in live], device=model.device)
            next_B = _choose(logits_BV := model.logits(hidden_BD), heat_B, generator)
            for index, token in zip(live, next_B.tolist(), strict=True):
                outputs[index].append(token)
            keep = [row for row, i in enumerate(live) if len(outputs[i]) < max_tokens and not done(i, outputs[i])]
            if least:
                chosen = logits_BV.softmax(-1).gather(1, next_B[:, None]).flatten().tolist()
                for row in keep:
                    probabilities[live[row]] *= chosen[row]
                keep = [row for row in keep if probabilities[live[row]] >= least]
            if not keep:
                break
            if not model.packs:
                live = [live[row] for row in keep]
                continue
            if len(keep) < len(live):
                cache.batch_select_indices(torch.tensor(keep, device=model.device))
            live, mask_BT = [live[row] for row in keep], torch.nn.functional.pad(mask_BT[keep], (0, 1), value=1)
            hidden_BD = model.decoder(
                input_ids=next_B[keep, None],
                attention_mask=mask_BT,
                position_ids=mask_BT.sum(1, keepdim=True) - 1,
                past_key_values=cache,
                use_cache=True,
            ).last_hidden_state[:, -1]
    return [tuple(tokens) if p >= least else () for tokens, p in zip(outputs, probabilities, strict=True)]


def _choose(logits_BV: Tensor, heat_B: Tensor, generator: torch.Generator) -> Tensor:
    next_B, hot = logits_BV.argmax(-1), heat_B > 0
    # In integers, since a GPU's running sum of floats is not deterministic.
    cumulative_BV = (logits_BV[hot] / heat_B[hot, None]).softmax(-1).float().mul_(2.0**48).long().cumsum_(-1)
    draw_B1 = torch.rand(len(cumulative_BV), 1, generator=generator, device=hot.device).double() * cumulative_BV[:, -1:]
    next_B[hot] = torch.searchsorted(cumulative_BV, draw_B1.long(), right=True)[:, 0]
    return next_B


def next_token_log_probs(model: Model, prompts: Sequence[Tokens]) -> Iterator[tuple[int, Tensor]]:
    """With each prompt's index, in no order."""
    spans = [Span(prompt[-model.config.max_position_embeddings :], (0,)) for prompt in prompts]
    for group in split_trees(spans):
        packed = run_tree(model, [spans[n] for n in group])
        yield from zip(group, model.logits(packed.hidden_ND).log_softmax(-1)[packed.row], strict=True)
