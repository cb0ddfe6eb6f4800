"""EAP-IG (Hanna, Pezzelle and Belinkov, 2024) on the Hugging Face model, for edges that enter an MLP.

Shapes: P pairs, T positions, D model width, H heads, L layers, and S = 1 + L(H + 1) sources in the
order embedding, then each layer's heads and its MLP.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from mansu_core.circuits.pairs import Pair
from mansu_core.data.prompts import common_prefix
from mansu_core.errors import MansuError
from mansu_core.models.architectures import Layout
from mansu_core.models.batching import padded, padded_batches
from mansu_core.models.model import Model, on_input, on_output
from mansu_core.models.prefixes import following
from mansu_core.progress import track

#: A prefix's token takes about this many times less memory than one that gets gradients.
PREFIX_SAVING = 6


@dataclass
class Activations:
    """What one forward pass wrote into the residual stream, and what each MLP read from it."""

    embedding: list[Tensor] = field(default_factory=list)
    heads_mixed: list[Tensor] = field(default_factory=list)
    mlp_out: list[Tensor] = field(default_factory=list)
    mlp_in: list[Tensor] = field(default_factory=list)


def before_mlp(stack: ExitStack, layout: Layout, block: nn.Module, tap: Callable[[Tensor], Tensor]) -> None:
    """`tap` replaces the residual stream as the MLP reads it, and as nothing else does."""
    first = block.get_submodule(layout.mlp_norm or layout.mlp)
    if not layout.shared_norm:
        on_input(stack, first, tap)
        return
    streams: list[Tensor] = []
    on_input(stack, first, streams.append)
    on_input(stack, block.get_submodule(layout.mlp), lambda _: first.forward(tap(streams.pop())))


def embedding_scale(model: Model) -> float:
    return getattr(model.config, "embedding_multiplier", 1)


def trace(
    model: Model, ids_PT: Tensor, embedding_PTD: Tensor | None = None, **prefix: Any
) -> tuple[Activations, Tensor]:
    seen, layout = Activations(), model.layout

    def embed(x: Tensor) -> Tensor:
        seen.embedding.append(x if embedding_PTD is None else embedding_PTD)
        return seen.embedding[0]

    def branch(x: Tensor) -> Tensor:
        # A node of its own, so that its gradient is the MLP branch's and not the skip connection's.
        seen.mlp_in.append(x.view_as(x))
        return seen.mlp_in[-1]

    with ExitStack() as stack:
        on_input(stack, model.blocks[0], embed)
        for block in model.blocks:
            on_input(stack, block.get_submodule(layout.attention_out), lambda x: seen.heads_mixed.append(x.detach()))
            before_mlp(stack, layout, block, branch)
            written = block.get_submodule(layout.mlp_post_norm or layout.mlp)
            on_output(stack, written, lambda x: seen.mlp_out.append(x.detach()))
        return seen, model.decoder(input_ids=ids_PT, use_cache=False, **prefix).last_hidden_state


def sources(model: Model, seen: Activations) -> Iterator[Tensor]:
    """Each source's term of the residual stream, in order, in groups shaped (P, sources, T, D)."""
    heads, layout = model.config.num_attention_heads, model.layout
    share = getattr(model.config, "residual_multiplier", 1)
    yield seen.embedding[0].detach().float()[:, None]
    for block, mixed, mlp_out in zip(model.blocks, seen.heads_mixed, seen.mlp_out, strict=True):
        projection = block.get_submodule(layout.attention_out)
        weight_DHK = layout.oriented(projection.weight).float().unflatten(1, (heads, -1))
        out_PHTD = torch.einsum("pthk,dhk->phtd", mixed.float().unflatten(2, (heads, -1)), weight_DHK)
        if projection.bias is not None:
            out_PHTD = out_PHTD + projection.bias.float() / heads
        if layout.attention_post_norm:
            # Given the scale of the heads' sum, the norm is linear in each head.
            norm = block.get_submodule(layout.attention_post_norm)
            scale = torch.rsqrt(
                out_PHTD.sum(1, keepdim=True).square().mean(-1, keepdim=True) + model.config.rms_norm_eps
            )
            # An input so large that ε is lost on it shows the norm's gain, however that is stored.
            out_PHTD = out_PHTD * scale * norm(torch.full_like(out_PHTD[0, 0, 0], 2.0**10))
        yield out_PHTD * share
        yield mlp_out.float()[:, None] * share


def logit_difference(model: Model, hidden_PTD: Tensor, pairs: Sequence[Pair]) -> Tensor:
    last_PD = hidden_PTD[range(len(pairs)), [len(pair.clean) - 1 for pair in pairs]].float()
    tokens_P2 = torch.tensor([[pair.correct, pair.wrong] for pair in pairs])
    logits_P2 = model.as_logits(torch.einsum("pd,pkd->pk", last_PD, model.head[tokens_P2].float()), tokens_P2)
    return logits_P2[:, 0] - logits_P2[:, 1]


def eap_ig(model: Model, pairs: Sequence[Pair], steps: int, at_subject: bool = False) -> Tensor:
    """Each pair's edge scores, (P, S, L). An edge that would run backwards scores zero.

    `at_subject` sums only over the positions where a pair's tokens differ.
    """
    shared = [common_prefix(pair.clean, pair.corrupted) for pair in pairs]

    def size(index: int) -> int:
        return len(pairs[index].clean) - shared[index] + shared[index] // PREFIX_SAVING

    order = sorted(range(len(pairs)), key=lambda index: (shared[index] > 0, size(index)))
    kinds = groupby(order, key=lambda index: shared[index] > 0)
    batches = track([batch for _, kind in kinds for batch in padded_batches(model, list(kind), size)], "attributing")
    scores_PSL = torch.cat([_edge_scores(model, [pairs[i] for i in batch], steps, at_subject) for batch in batches])
    scores_PSL = scores_PSL[torch.tensor(order).argsort()]
    if not scores_PSL.isfinite().all():
        raise MansuError("Attribution gave scores that are not finite. Check the model's weights.")
    return scores_PSL


def _edge_scores(model: Model, pairs: Sequence[Pair], steps: int, at_subject: bool) -> Tensor:
    """score(src→dst) = Σ_positions ⟨a_src(corrupted) − a_src(clean), mean over steps of ∂metric/∂dst⟩.

    Up to a pair's first difference every term is zero, so those tokens are computed once and get no gradients.
    """
    prefixes = [pair.clean[: common_prefix(pair.clean, pair.corrupted)] for pair in pairs]
    pairs = [
        pair._replace(clean=pair.clean[len(prefix) :], corrupted=pair.corrupted[len(prefix) :])
        for pair, prefix in zip(pairs, prefixes, strict=True)
    ]
    clean_PT = padded(model, [pair.clean for pair in pairs])
    corrupted_PT = padded(model, [pair.corrupted for pair in pairs])
    embed, prefix = model.decoder.get_input_embeddings(), following(model, prefixes, clean_PT.shape[1])
    with torch.no_grad():
        clean, _ = trace(model, clean_PT, **prefix)
        towards = (embed(clean_PT) - embed(corrupted_PT)) * embedding_scale(model)
    gradient_PLTD = torch.zeros(len(pairs), len(model.blocks), *towards.shape[1:], device=model.device)
    for k in range(steps):
        embedding = (clean.embedding[0] - (1 - k / steps) * towards).requires_grad_()
        seen, hidden_PTD = trace(model, corrupted_PT, embedding, **prefix)
        gradients = torch.autograd.grad(logit_difference(model, hidden_PTD, pairs).sum(), seen.mlp_in)
        for layer, gradient_PTD in enumerate(gradients):
            gradient_PLTD[:, layer].add_(gradient_PTD, alpha=1 / steps)
        if k == 0:
            corrupted = seen
    if at_subject:
        gradient_PLTD *= (clean_PT != corrupted_PT)[:, None, :, None]
    columns = []
    for group, (after, before) in enumerate(zip(sources(model, corrupted), sources(model, clean), strict=True)):
        # Group 2l + 1 is layer l's heads, which its own MLP reads unless they are parallel; 2l + 2 is that MLP.
        first = (group + model.layout.parallel) // 2
        later_PSL = (after - before).flatten(2) @ gradient_PLTD[:, first:].flatten(2).mT
        columns.append(torch.nn.functional.pad(later_PSL, (first, 0)))
    return torch.cat(columns, dim=1).cpu()
