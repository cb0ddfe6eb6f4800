"""Magnitude floors: rules that turn a trained update Δ into one that 4-bit rounding should not undo.

Matrices are (out, in). B indexes bitsandbytes' blocks of K = 64 consecutive weights.
"""

import torch
from bitsandbytes.functional import get_4bit_type
from torch import Tensor

from mansu_core.edits import Change
from mansu_core.quantization import BLOCK, nf4_codes

NF4_LEVELS: Tensor = get_4bit_type("nf4", device="cpu")
SMALLEST_GAP = float(NF4_LEVELS.diff().min())
#: The share of a bin's width that a moved weight keeps clear on each side, so that rounding it
#: to BF16 or float16 cannot carry it over an edge.
MARGIN = 0.1


def in_blocks(matrix: Tensor) -> Tensor:
    flat = matrix.flatten()
    spare = -len(flat) % BLOCK
    return (torch.nn.functional.pad(flat, (0, spare)) if spare else flat).view(-1, BLOCK)


def block_scales(matrix: Tensor) -> Tensor:
    """The absmax of each weight's block, shaped like the matrix."""
    absmax_B = in_blocks(matrix).abs().amax(1).float()
    return absmax_B.repeat_interleave(BLOCK)[: matrix.numel()].view(matrix.shape)


class Lattice:
    """The values that one matrix's weights may take: unchanged, or well inside another NF4 bin.

    `stored` is the matrix as its checkpoint holds it. Updates are given in units of the block's scale.
    """

    def __init__(self, stored: Tensor, frozen: Tensor | None = None) -> None:
        self.stored = stored.contiguous()
        self.levels = NF4_LEVELS.to(stored.device)
        self.edges = (self.levels[1:] + self.levels[:-1]) / 2
        self.codes, self.scale_B = nf4_codes(self.stored)
        scale = block_scales(self.stored)
        # The largest weight sets its block's scale. And a wider checkpoint is often cast to BF16
        # on loading, which already moves a few weights over an edge: those are left alone too.
        self.movable = (self.stored.abs() < scale) & (nf4_codes(self.stored.bfloat16())[0] == self.codes)
        if frozen is not None:
            self.movable &= ~frozen
        position = self.stored.float() / scale.clamp(min=torch.finfo(torch.float32).tiny)
        bounds = torch.nn.functional.pad(self.edges, (1, 1), value=torch.inf)
        bounds[0] = -torch.inf
        self._room_down = (bounds[self.codes.long()] - position).masked_fill(~self.movable, -torch.inf)
        self._room_up = (bounds[self.codes.long() + 1] - position).masked_fill(~self.movable, torch.inf)

    def crossing(self, update: Tensor) -> Change:
        """The entries of a dense update that carry a weight out of its bin."""
        index = ((update > self._room_up) | (update < self._room_down)).flatten().nonzero()[:, 0]
        return Change(update.flatten()[index], index)

    def floor(self, update: Change) -> Change:
        """The lattice floor. With c₀ the code of W and c that of W + Δ, a weight with c = c₀ stays W.
        Any other becomes W + s(L[c] − L[c₀]), clamped into the middle of bin c."""
        delta, index = update.to(self.stored.device)
        assert index is not None
        scale = self.scale_B[index // BLOCK]
        position = self.stored.flatten()[index].float() / scale
        old, new = self.codes.flatten()[index].long(), torch.bucketize(position + delta, self.edges)
        moves = (new != old) & self.movable.flatten()[index]
        low = torch.cat([self.levels[:1], self.edges])[new]
        high = torch.cat([self.edges, self.levels[-1:]])[new]
        margin = MARGIN * (high - low)
        moved = (position + self.levels[new] - self.levels[old]).clamp(low + margin, high - margin)
        return Change((moved * scale).to(self.stored.dtype)[moves], index[moves])


def paper_floor(weight: Tensor, delta: Tensor, variant: str) -> Tensor:
    """The paper's floor: each update with 0 < |Δ| < δ is raised to δ·sign(Δ), or set to zero."""
    if variant.startswith("tensor"):
        smallest = (weight.max().float() - weight.min().float()) / 16
    else:
        smallest = 0.704 * SMALLEST_GAP * block_scales(weight)
    raised = torch.zeros_like(delta) if variant.endswith("zero") else smallest * delta.sign()
    return torch.where(delta.abs() < smallest, raised, delta)
