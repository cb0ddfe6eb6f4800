"""The certificate: a count, from the exported files and bitsandbytes alone, of what NF4 keeps of the edit."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from mansu_core.checkpoint import Checkpoint
from mansu_core.floors import NF4_LEVELS, block_scales
from mansu_core.quantization import nf4_codes
from mansu_core.weights import layout_in, name_for, stored_tensors

#: Edges of the histogram of |Δ| in widths of the weight's own NF4 bin. The last bar is open-ended.
SIZE_EDGES = [step / 8 for step in range(25)]


def certify(original: Checkpoint, exported: Checkpoint, circuit: list[str], device: str) -> dict[str, Any]:
    layout = layout_in(original)
    counts: Counter[str] = Counter(outside_tensors=0, outside_tensors_changed=0)
    sizes = torch.zeros(len(SIZE_EDGES), dtype=torch.long)
    # Tensors are mapped from disk, so holding all of their handles takes no memory.
    new = dict(stored_tensors(exported))
    for key, before in stored_tensors(original):
        after = new.pop(key, None)
        comparable = after is not None and (after.shape, after.dtype) == (before.shape, before.dtype)
        if after is not None and comparable and name_for(key, circuit):
            before, after = (layout.oriented(tensor).contiguous().to(device) for tensor in (before, after))
            counts.update(count_changes(before, after))
            sizes += update_sizes(before, after).cpu()
        else:
            counts["outside_tensors"] += 1
            counts["outside_tensors_changed"] += after is None or not (comparable and _same_bits(before, after))
    counts["outside_tensors_changed"] += len(new)
    holds = (
        0 < counts["changed_weights"] == counts["changed_with_new_code"]
        and counts["unchanged_with_new_code"] == counts["scales_changed"] == counts["outside_tensors_changed"] == 0
    )
    return {"holds": holds, **counts, "update_sizes": {"edges": SIZE_EDGES, "counts": sizes.tolist()}}


def count_changes(before: Tensor, after: Tensor) -> dict[str, int]:
    (old_codes, old_scales), (new_codes, new_scales) = nf4_codes(before), nf4_codes(after)
    changed, recoded = before != after, old_codes != new_codes
    return {
        "circuit_weights": before.numel(),
        "changed_weights": int(changed.sum()),
        "changed_with_new_code": int((changed & recoded).sum()),
        "unchanged_with_new_code": int((~changed & recoded).sum()),
        "blocks": len(old_scales),
        "scales_changed": int((old_scales != new_scales).sum()),
    }


def update_sizes(before: Tensor, after: Tensor) -> Tensor:
    changed = before != after
    (widths,) = torch.gradient(NF4_LEVELS.to(before.device))
    width = widths[nf4_codes(before)[0][changed].long()] * block_scales(before)[changed]
    size = (after[changed].float() - before[changed].float()).abs() / width
    bars = torch.bucketize(size, torch.tensor(SIZE_EDGES[1:], device=size.device), right=True)
    return torch.bincount(bars, minlength=len(SIZE_EDGES))


def _same_bits(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a.reshape(-1).view(torch.uint8), b.reshape(-1).view(torch.uint8))
