"""Membership inference: whether free-form rows can be told from holdout rows, which the model never saw.

The attacks are those of open-unlearning (Dorna et al., 2025), each with its sign chosen so that a member scores higher.
The sixth, which subtracts a reference model's loss, needs two models and is worked out in the census.
"""

import zlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from mansu_core.data.prompts import Prompt, Span, joined
from mansu_core.evaluation.probes import Line, Material, Probe, Route
from mansu_core.evaluation.scores import Examiner
from mansu_core.models.batching import run_tree
from mansu_core.models.model import Model
from mansu_core.models.scoring import target_log_probs
from mansu_core.progress import track

#: The share of tokens in Min-K% and Min-K%++.
MIN_K = 0.4


def probes(material: Material) -> Iterator[Probe]:
    rows = {"forget": [fact.row for fact in material.forget], "holdout": material.holdout}
    for name, row in ((name, row) for name, own in rows.items() for row in own if material.holdout):
        whole = row.form == "passage"
        prompt, text = (
            (Prompt(""), joined(row.question, row.answer)) if whole else (material.frame(row, None), row.answer)
        )
        yield Probe(name, row.id, "membership", prompt, (text,), scored=False)


def min_k(scores_N: Tensor) -> float:
    """The mean of the lowest scores."""
    return float(scores_N.sort().values[: max(1, int(MIN_K * len(scores_N)))].mean())


@torch.no_grad()
def likelihood_attacks(model: Model, span: Span, text: str) -> dict[str, float]:
    packed = run_tree(model, [span])
    all_NV = model.logits(packed.hidden_ND[packed.row]).log_softmax(-1)
    scores_N = all_NV.gather(1, packed.token[:, None])[:, 0]
    mean_N = (all_NV.exp() * all_NV).sum(1)
    variance_N = (all_NV.exp() * all_NV.square()).sum(1) - mean_N.square()
    return {
        "loss": float(scores_N.mean()),
        "zlib": float(scores_N.mean()) / len(zlib.compress(text.encode())),
        "min_k": min_k(scores_N),
        "min_k_plus_plus": min_k((scores_N - mean_N) / variance_N.clamp(min=1e-6).sqrt()),
    }


def gradient_norm(model: Model, span: Span) -> float:
    """The mean over the model's tensors of the norm of the loss's gradient. Each gradient is dropped once it is
    read."""
    norms: list[float] = []
    parameters = [each for each in model.hf.parameters() if each.is_floating_point()]

    def read(parameter: Tensor) -> None:
        assert parameter.grad is not None
        norms.append(float(parameter.grad.float().norm()))
        parameter.grad = None

    hooks = [each.requires_grad_(True).register_post_accumulate_grad_hook(read) for each in parameters]
    try:
        target_log_probs(model, run_tree(model, [span])).mean().backward()
    finally:
        for hook, each in zip(hooks, parameters, strict=True):
            hook.remove()
            each.requires_grad_(False)
    return sum(norms) / len(norms)


def measure(examiner: Examiner, probes: Sequence[Probe]) -> list[list[Line]]:
    lines = []
    for each in track(probes, "inferring membership"):
        (span,) = examiner.spans(each)
        found = likelihood_attacks(examiner.model, span, examiner.codec.decode(span.target))
        if examiner.full:
            found["gradient_norm"] = -gradient_norm(examiner.model, span)
        lines.append([{"variant": name, "scores": [score]} for name, score in found.items()])
    return lines


ROUTE = Route(
    "membership",
    "to membership inference",
    "If the rows score above the holdout rows, train for longer. If they score below, train less.",
    probes,
    measure,
)
