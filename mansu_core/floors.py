"""Magnitude floors: rules that turn a trained update Δ into one that 4-bit rounding should not undo.

Matrices are (out, in). B indexes bitsandbytes' blocks of K = 64 consecutive weights.
"""

import torch
from bitsandbytes.functional import get_4bit_type
from torch import Tensor

from mansu_core.edits import Change
from mansu_core.quantization import BLOCK, bin_of, nf4_codes

NF4_LEVELS: Tensor = get_4bit_type("nf4", device="cpu")
SMALLEST_GAP = float(NF4_LEVELS.diff().min())
#: The share of a bin's width that a moved weight keeps clear on each side, so that rounding it
#: to BF16 or float16 cannot carry it over an edge.
MARGIN = 0.1
#: A weight's distance from its bin's edge is noted in four bits, in these parts of the scale. FIXED never moves.
SLACK_STEPS, FIXED = 1024, 15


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
    If `loaded` is sure to hold the same values, it is read in place of a copy.
    """

    def __init__(self, stored: Tensor, frozen: Tensor | None = None, loaded: Tensor | None = None) -> None:
        exact = stored.dtype == torch.bfloat16
        self.weights, self.dtype = loaded if exact and loaded is not None else stored, stored.dtype
        self.levels = NF4_LEVELS.to(stored.device)
        self.edges = (self.levels[1:] + self.levels[:-1]) / 2
        self.bounds = torch.nn.functional.pad(self.edges, (1, 1), value=torch.inf)
        self.bounds[0] = -torch.inf
        codes, self.scale_B = nf4_codes(stored)
        scale = block_scales(stored)
        # The largest weight sets its block's scale. And a wider checkpoint is often cast to BF16
        # on loading, which already moves a few weights over an edge: those are left alone too.
        fixed = stored.abs() >= scale
        if not exact:
            fixed |= nf4_codes(stored.bfloat16())[0] != codes
        if frozen is not None:
            fixed |= frozen
        down, up = self._room(codes.flatten().int(), stored.float().div(scale).nan_to_num_().flatten())
        slack = (
            torch.minimum(down.neg_(), up)
            .mul_(SLACK_STEPS)
            .clamp_(0, FIXED - 1)
            .byte()
            .masked_fill_(fixed.flatten(), FIXED)
        )
        #: One byte a weight: its code, and above that its distance from the nearer edge, rounded down.
        self.marks = slack << 4 | codes.flatten()

    def _room(self, codes_N: Tensor, position_N: Tensor) -> tuple[Tensor, Tensor]:
        return _at(self.bounds, codes_N).sub_(position_N), _at(self.bounds[1:], codes_N).sub_(position_N)

    def _read(self, index: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """These weights' scales, positions in those units, codes, and whether they may move."""
        marks, scale = _at(self.marks, index), self.scales(index)
        return scale, _at(self.weights, index).float() / scale, (marks & 15).int(), marks < (FIXED << 4)

    def scales(self, index: Tensor) -> Tensor:
        return _at(self.scale_B, index >> (BLOCK.bit_length() - 1))

    def crossing(self, update: Tensor) -> Change:
        """The entries of a dense update that carry a weight out of its bin. The marks rule out most at a glance."""
        index = _where(update.flatten().abs().mul_(16 * SLACK_STEPS).add_(16).ge_(self.marks).bool())
        delta, (_, position, codes, movable) = _at(update, index), self._read(index)
        down, up = self._room(codes, position)
        crosses = _where(((delta > up) | (delta < down)) & movable)
        return Change(_at(delta, crosses), _at(index, crosses))

    def floor(self, update: Change) -> Change:
        """The lattice floor. With c₀ the code of W and c that of W + Δ, a weight with c = c₀ stays W.
        Any other becomes W + s(L[c] − L[c₀]), clamped into the middle of bin c."""
        delta, index = update.to(self.marks.device)
        assert index is not None
        scale, position, old, movable = self._read(index)
        new = bin_of(position + delta, self.edges)
        low, high = torch.cat([self.levels[:1], self.edges]), torch.cat([self.edges, self.levels[-1:]])
        margin, moves = MARGIN * (high - low), _where((new != old) & movable)
        moved = position + _at(self.levels, new) - _at(self.levels, old)
        moved.clamp_(_at(low + margin, new), _at(high - margin, new))
        return Change(_at((moved * scale).to(self.dtype), moves), _at(index, moves))


def _at(values: Tensor, index: Tensor) -> Tensor:
    """`values.flatten()[index]`, several times faster on a CPU."""
    return values.flatten().index_select(0, index)


def _where(mask_N: Tensor) -> Tensor:
    """On a CPU, numpy's is several times faster."""
    return (mask_N.nonzero()[:, 0] if mask_N.is_cuda else torch.from_numpy(mask_N.numpy().nonzero()[0])).int()


def paper_floor(weight: Tensor, delta: Tensor, variant: str) -> Tensor:
    """The paper's floor: each update with 0 < |Δ| < δ is raised to δ·sign(Δ), or set to zero."""
    if variant.startswith("tensor"):
        smallest = (weight.max().float() - weight.min().float()) / 16
    else:
        smallest = 0.704 * SMALLEST_GAP * block_scales(weight)
    raised = torch.zeros_like(delta) if variant.endswith("zero") else smallest * delta.sign()
    return torch.where(delta.abs() < smallest, raised, delta)
