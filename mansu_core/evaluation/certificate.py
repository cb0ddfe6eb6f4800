"""Counts how much of an edit each quantization format keeps, from the two checkpoints' files alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from mansu_core.models.architectures import layer_of
from mansu_core.models.checkpoint import Checkpoint
from mansu_core.models.weights import TOKEN_MATRICES, Comparison, compare_files, layout_in
from mansu_core.progress import track
from mansu_core.quantization.floors import in_blocks
from mansu_core.quantization.formats import BLOCK, FORMATS

#: Edges of the histogram of |Δ| in widths of the weight's own bin. The last bar is open-ended.
SIZE_EDGES = [step / 8 for step in range(25)]
COUNTS = ("changed_weights", "changed_with_new_code", "unchanged_with_new_code")


def certify(
    original: Checkpoint, exported: Checkpoint, circuit: Sequence[str], precisions: Sequence[str], device: str
) -> dict[str, Any]:
    """The certificate, which is about NF4, and under `codes` the same counts for each of `precisions`.

    bitsandbytes leaves the embedding and the head as they are. If `circuit` names them, their changed rows are counted.
    """
    files = compare_files(original, exported)
    inside = [name for name in circuit if name in files.before and name not in files.unmatched]
    by_token = [name for name in inside if name in TOKEN_MATRICES and name in files.changed]
    tokens = {row for name in by_token for row in torch.ne(*files.pair(name)).any(1).nonzero().flatten().tolist()}
    inside = [name for name in inside if name not in TOKEN_MATRICES]
    counts = Counter(dict.fromkeys(("scales_changed", "circuit_weights", "blocks"), 0))
    for name in inside:
        counts.update(circuit_weights=files.before[name].numel(), blocks=-(-files.before[name].numel() // BLOCK))
    tallies = {precision: Tally() for precision in dict.fromkeys(("nf4", *precisions)) if precision in FORMATS}
    for before, after in _changed_matrices(original, files, inside, device):
        old_B, new_B = (in_blocks(matrix).abs().amax(1) for matrix in (before, after))
        counts["scales_changed"] += int((old_B != new_B).sum())
        for precision, tally in tallies.items():
            tally.add(before, after, precision)
    nf4 = tallies["nf4"].counts
    outside = len({*files.changed, *files.unmatched} - {*inside, *by_token})
    holds = 0 < nf4["changed_weights"] == nf4["changed_with_new_code"]
    return {
        "holds": holds and nf4["unchanged_with_new_code"] == counts["scales_changed"] == outside == 0,
        **nf4,
        **counts,
        "layers": sorted({layer_of(name) for name in inside if name in files.changed}),
        "tokens_overwritten": len(tokens),
        "outside_tensors": len({*files.before, *files.unmatched}) - len(inside) - len(by_token),
        "outside_tensors_changed": outside,
        "update_sizes": {"edges": SIZE_EDGES, "counts": tallies["nf4"].sizes.tolist()},
        "codes": {precision: tally.summary(counts["circuit_weights"]) for precision, tally in tallies.items()},
    }


def _changed_matrices(
    original: Checkpoint, files: Comparison, names: Sequence[str], device: str
) -> Iterator[tuple[Tensor, Tensor]]:
    layout = layout_in(original)
    for name in track([name for name in names if name in files.changed], "counting"):
        before, after = (layout.oriented(tensor).contiguous().to(device) for tensor in files.pair(name))
        yield before, after


class Tally:
    def __init__(self) -> None:
        self.counts = Counter(dict.fromkeys(COUNTS, 0))
        self.sizes = torch.zeros(len(SIZE_EDGES), dtype=torch.long)

    def add(self, before: Tensor, after: Tensor, precision: str) -> None:
        old, new = FORMATS[precision](before), FORMATS[precision](after)
        changed, recoded = before != after, old.codes != new.codes
        found = (changed, changed & recoded, ~changed & recoded)
        self.counts.update({name: int(mask.count_nonzero()) for name, mask in zip(COUNTS, found, strict=True)})
        size = (after.float() - before.float()).abs_() / old.widths.clamp(min=1e-30)
        bars = (size / SIZE_EDGES[1]).clamp_(max=len(SIZE_EDGES) - 1).byte().masked_fill_(~changed, len(SIZE_EDGES))
        self.sizes += torch.bincount(bars.flatten(), minlength=len(SIZE_EDGES) + 1)[:-1].cpu()

    def summary(self, weights: int) -> dict[str, Any]:
        changed, kept, strays = (self.counts[name] for name in COUNTS)
        return {
            **self.counts,
            "codes_changed": (kept + strays) / max(1, weights),
            "under_half_a_bin": int(self.sizes[: SIZE_EDGES.index(0.5)].sum()) / max(1, changed),
            "update_sizes": self.sizes.tolist(),
        }
