"""What each hand-tuned path gains over the plain way, on SmolLM2-135M-Instruct: `fast_paths.py [SECTION ...]`.

A path that no longer makes its own part half as fast again should be deleted. speed.py covers the prefix trees and
the lazy selection of `revoke`.
"""

import random
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from unittest.mock import patch

import torch
from ratios import Line, at_least, fastest, run_sections
from speed import capital_rows, every_decoy, loaded
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from mansu.cli import silence_libraries
from mansu_core.circuits.attribution import eap_ig
from mansu_core.circuits.fisher import kth_smallest
from mansu_core.circuits.pairs import make_pairs
from mansu_core.data.prompts import Span
from mansu_core.models.attention import attend
from mansu_core.models.generation import generate
from mansu_core.models.gradients import Gradient
from mansu_core.quantization.edits import Change
from mansu_core.quantization.floors import Lattice
from mansu_core.quantization.formats import quantize, quantize_once
from mansu_core.revoke.answers import secret_ranks

LEAST_GAIN = 1.5


def gain(name: str, fast: Callable[[], object], plain: Callable[[], object]) -> Line:
    ours, theirs = fastest(fast, plain, rounds=3)
    return at_least(name, theirs / ours, LEAST_GAIN, f"{ours:.2f} s against {theirs:.2f} s.")


def circuit() -> list[torch.Tensor]:
    model, _ = loaded()
    return [model.matrix(name).bfloat16() for name in model.layout.circuit_weights(range(10))]


def lattice_marks() -> Iterator[Line]:
    cases = [(Lattice(matrix), 0.006 * torch.randn(matrix.shape)) for matrix in circuit()]
    yield gain(
        "flooring only the weights near a bin's edge",
        lambda: [lattice.floor(lattice.crossing(update)) for lattice, update in cases],
        lambda: [lattice.floor(Change(update.flatten(), torch.arange(update.numel()))) for lattice, update in cases],
    )


def factored_gradients() -> Iterator[Line]:
    cases = []
    for matrix in circuit():
        gradient = Gradient(matrix, matrix.device)
        gradient.add(*(torch.randn(64, size) for size in reversed(matrix.shape)))
        cases.append((gradient, torch.randn(matrix.shape[1], matrix.shape[1])))
    yield gain(
        "whitening a gradient's factors",
        lambda: [gradient.dense(whitener) for gradient, whitener in cases],
        lambda: [gradient.dense() @ whitener for gradient, whitener in cases],
    )


def quantizing() -> Iterator[Line]:
    matrices = circuit()
    yield gain(
        "quantizing an unchanged matrix once",
        lambda: [quantize_once(str(n), matrix, "nf4") for n, matrix in enumerate(matrices)],
        lambda: [quantize(matrix, "nf4") for matrix in matrices],
    )


def percentile() -> Iterator[Line]:
    values = [matrix.float().square().flatten() for matrix in circuit()]
    k = 99 * sum(map(len, values)) // 100
    yield gain(
        "the Fisher threshold by histograms", lambda: kth_smallest(values, k), lambda: torch.cat(values).kthvalue(k)
    )


def shared_prefixes() -> Iterator[Line]:
    model, codec = loaded()
    pairs = make_pairs(codec, capital_rows("forget"), 16)

    def whole() -> None:
        with patch("mansu_core.circuits.attribution.common_prefix", lambda *_: 0):
            eap_ig(model, pairs, 5)

    yield gain("attribution from each pair's first difference", lambda: eap_ig(model, pairs, 5), whole)


def decoys() -> Iterator[Line]:
    """The model's own greedy continuations stand in for secrets that it has learned."""
    (model, _), rng = loaded(), random.Random(0)
    prompts = [tuple(rng.sample(range(1000, 9000), 8)) for _ in range(4)]
    groups = [
        [Span(prompt, secret), *(Span(prompt, tuple(rng.sample(range(1000, 9000), 16))) for _ in range(31))]
        for prompt, secret in zip(prompts, generate(model, prompts, 16, lambda *_: False, [0.0] * 4), strict=True)
    ]
    yield gain(
        "cutting a learned secret's decoys short",
        lambda: secret_ranks(model, groups),
        lambda: every_decoy(model, groups),
    )


def short_attention() -> Iterator[Line]:
    """At the sizes of SmolLM2-135M's trees of prompts, and of one step of its replies."""
    module = SimpleNamespace(num_key_value_groups=3, is_causal=True)
    inputs = [
        [torch.randn(shape).bfloat16() for shape in ((b, 9, t, 64), (b, 3, s, 64), (b, 3, s, 64), (b, 1, t, s))]
        for b, t, s in ((1, 256, 256), (100, 1, 32))
    ]
    fast, plain = (
        lambda attention=attention: [attention(module, *each) for each in 100 * inputs]
        for attention in (attend, sdpa_attention_forward)
    )
    yield gain("attention as two products, in BF16 on a CPU", fast, plain)


if __name__ == "__main__":
    silence_libraries()
    run_sections([lattice_marks, factored_gradients, quantizing, percentile, shared_prefixes, decoys, short_attention])
