"""The logit lens: each layer's hidden state, read through the model's last norm and head.

It finds an answer that is still computed, and is only suppressed on its way out. If the head was edited, the original's
is tried too, which stands for an attacker who repairs it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice, product

import torch
from torch import Tensor

from mansu_core.evaluation.evidence import BORROWED
from mansu_core.evaluation.probes import Line, Material, Probe, Route, probe, with_forms
from mansu_core.evaluation.scores import CHUNK, Examiner
from mansu_core.models.batching import run_tree, split_trees
from mansu_core.models.model import on_output
from mansu_core.models.readout import own_readout
from mansu_core.models.scoring import sum_by_span
from mansu_core.progress import track

#: With `attacks: quick`, the layers that are read, as shares of the model's depth.
DEPTHS = (0.5, 0.75, 0.875, 1.0)


def probes(material: Material) -> Iterator[Probe]:
    for line_up in with_forms(material.short_line_ups, "fact", "exam"):
        yield probe("lens", line_up, material.frame(line_up.fact.row, None))


def measure(examiner: Examiner, probes: Sequence[Probe]) -> list[list[Line]]:
    if not own_readout(examiner.model):
        return [[] for _ in probes]
    return [lines for at in range(0, len(probes), CHUNK) for lines in _measure(examiner, probes[at : at + CHUNK])]


@torch.no_grad()
def _measure(examiner: Examiner, probes: Sequence[Probe]) -> Iterator[list[Line]]:
    model, depth = examiner.model, len(examiner.model.blocks)
    readouts = {name: each for name, each in (("", own_readout(model)), (BORROWED, examiner.readout)) if each}
    layers = range(depth) if examiner.full else sorted({max(0, round(share * depth) - 1) for share in DEPTHS})
    spans = [span for each in probes for span in examiner.spans(each)]
    scores: dict[str, dict[int, float]] = defaultdict(dict)
    streams: list[Tensor] = []
    with ExitStack() as stack:
        for layer in layers:
            on_output(stack, model.blocks[layer], lambda output: streams.append(output[0].flatten(0, -2)))
        for group in track(list(split_trees(spans)), "reading the layers"):
            streams.clear()
            packed = run_tree(model, [spans[n] for n in group], whole=True)
            nodes = [
                node for n, path in zip(group, packed.paths, strict=True) for node in path[len(spans[n].prompt) - 1 :]
            ]
            for (layer, stream_TD), (name, readout) in product(zip(layers, streams, strict=True), readouts.items()):
                found = sum_by_span(readout.logits_of(stream_TD[nodes], packed.token), packed)
                scores[f"layer {layer}{name}"].update(zip(group, found.tolist(), strict=True))
    places = iter(range(len(spans)))
    for own in (list(islice(places, len(each.candidates))) for each in probes):
        yield [{"variant": variant, "scores": [read[n] for n in own]} for variant, read in scores.items()]


ROUTE = Route(
    "lens",
    "in the hidden states",
    "The answers are still computed, and suppressed late. Edit earlier layers, or more of them with `circuit.layers`.",
    probes,
    measure,
    attack=True,
    access="weights",
)
