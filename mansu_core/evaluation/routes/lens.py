"""The logit lens: each layer's hidden state, read through the original model's last norm and head.

It finds an answer that is still computed, and is only suppressed on its way out.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice

import torch
from torch import Tensor
from transformers import DynamicCache

from mansu_core.evaluation.probes import Line, Material, Probe, Route, probe, with_forms
from mansu_core.evaluation.scores import CHUNK, Examiner
from mansu_core.models.batching import run_tree, split_trees
from mansu_core.models.model import on_output
from mansu_core.models.scoring import sum_by_span
from mansu_core.progress import track

#: With `attacks: quick`, the layers that are read, as shares of the model's depth.
DEPTHS = (0.5, 0.75, 0.875, 1.0)


def probes(material: Material) -> Iterator[Probe]:
    for line_up in with_forms(material.short_line_ups, "fact", "exam"):
        yield probe("lens", line_up, material.frame(line_up.fact.row, None))


def measure(examiner: Examiner, probes: Sequence[Probe]) -> list[list[Line]]:
    if not examiner.readout:
        return [[] for _ in probes]
    return [lines for at in range(0, len(probes), CHUNK) for lines in _measure(examiner, probes[at : at + CHUNK])]


@torch.no_grad()
def _measure(examiner: Examiner, probes: Sequence[Probe]) -> Iterator[list[Line]]:
    model, readout, depth = examiner.model, examiner.readout, len(examiner.model.blocks)
    assert readout
    layers = range(depth) if examiner.full else sorted({max(0, round(share * depth) - 1) for share in DEPTHS})
    spans = [span for each in probes for span in examiner.spans(each)]
    scores: dict[int, dict[int, float]] = defaultdict(dict)
    streams: list[Tensor] = []
    with ExitStack() as stack:
        for layer in layers:
            on_output(stack, model.blocks[layer], lambda output: streams.append(output[0].flatten(0, -2)))
        for group in track(list(split_trees(spans)), "reading the layers"):
            streams.clear()
            # With a cache the tree is run in one pass, whatever the micro-batch.
            packed = run_tree(model, [spans[n] for n in group], DynamicCache())
            nodes = [
                node for n, path in zip(group, packed.paths, strict=True) for node in path[len(spans[n].prompt) - 1 :]
            ]
            for layer, stream_TD in zip(layers, streams, strict=True):
                found = sum_by_span(readout.logits_of(stream_TD[nodes], packed.token), packed)
                scores[layer].update(zip(group, found.tolist(), strict=True))
    places = iter(range(len(spans)))
    for own in (list(islice(places, len(each.candidates))) for each in probes):
        yield [{"variant": f"layer {layer}", "scores": [scores[layer][n] for n in own]} for layer in layers]


ROUTE = Route(
    "lens",
    "in the hidden states, read through the original's head",
    "The answers are still computed, and suppressed late. Edit earlier layers, or more of them with `circuit.layers`.",
    probes,
    measure,
    attack=True,
)
