"""Magnitude floors: rules that turn a trained update Δ into one that 4-bit rounding should not undo.

Matrices are (out, in). B indexes bitsandbytes' blocks of K = 64 consecutive weights.
"""

import torch
from torch import Tensor

from mansu_core.quantization import bnb
from mansu_core.quantization.edits import Change
from mansu_core.quantization.formats import BLOCK, nf4_codes

NF4_LEVELS: Tensor = bnb.functional.get_4bit_type("nf4", device="cpu")
SMALLEST_BIN_WIDTH = float(NF4_LEVELS.diff().min())
#: The share of a bin's width that a moved weight keeps clear on each side, so that rounding it
#: to BF16 or float16 cannot carry it over an edge.
MARGIN = 0.1
#: A weight's distance from its bin's edge is noted in four bits, in these parts of the scale. FIXED never moves.
SLACK_STEPS, FIXED = 1024, 15
#: The columns whose rounding errors are passed on together.
COLUMNS = 64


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
        return self.bounds[codes_N].sub_(position_N), self.bounds[1:][codes_N].sub_(position_N)

    def _read(self, index: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """These weights' scales, positions in those units, codes, and whether they may move."""
        marks, scale = self.marks[index], self.scales(index)
        return scale, self.weights.flatten()[index].float() / scale, (marks & 15).int(), marks < (FIXED << 4)

    def scales(self, index: Tensor) -> Tensor:
        return self.scale_B[index // BLOCK]

    def crossing(self, update: Tensor) -> Change:
        """The entries of a dense update that carry a weight out of its bin. The marks rule out most at a glance."""
        index = update.flatten().abs().mul_(16 * SLACK_STEPS).add_(16).ge_(self.marks).nonzero()[:, 0].int()
        delta, (_, position, codes, movable) = update.flatten()[index], self._read(index)
        down, up = self._room(codes, position)
        crosses = ((delta > up) | (delta < down)) & movable
        return Change(delta[crosses], index[crosses])

    def nearest(self, delta_OI: Tensor, inverse_II: Tensor, index_OI: Tensor | None = None) -> Change:
        """The crossings that come nearest to a dense Δ in what the matrix does to its usual inputs, whose second moment
        has this inverse. As in GPTQ, columns are rounded in turn, and each one's error is made up for in those after
        it. A Δ for a part of the matrix comes with its weights' flat positions."""
        index = torch.arange(delta_OI.numel(), device=delta_OI.device) if index_OI is None else index_OI.flatten()
        scale_IO, position_IO, old_IO, movable_IO = (e.view(delta_OI.shape).T.contiguous() for e in self._read(index))
        spread_II = torch.linalg.cholesky((inverse_II + inverse_II.T) / 2, upper=True)
        spread_II /= spread_II.diagonal()[:, None].clone()
        left_IO, new_IO, level_IO = (
            delta_OI.T.clone(memory_format=torch.contiguous_format),
            old_IO.clone(),
            self.levels[old_IO],
        )
        for start in range(0, len(left_IO), COLUMNS):
            end = min(start + COLUMNS, len(left_IO))
            for n in range(start, end):
                wanted = torch.bucketize(level_IO[n] + left_IO[n] / scale_IO[n], self.edges, out_int32=True)
                new_IO[n] = wanted.where(movable_IO[n], old_IO[n])
                left_IO[n] -= (self.levels[new_IO[n]] - level_IO[n]) * scale_IO[n]
                left_IO[n + 1 : end].addr_(spread_II[n, n + 1 : end], left_IO[n], alpha=-1)
            left_IO[end:].addmm_(spread_II[start:end, end:].T, left_IO[start:end], alpha=-1)
        moves = (new_IO != old_IO).T.flatten()
        return Change((self.levels[new_IO] - position_IO).T.flatten()[moves], index[moves])

    def floor(self, update: Change) -> Change:
        """The lattice floor. With c₀ the code of W and c that of W + Δ, a weight with c = c₀ stays W.
        Any other becomes W + s(L[c] − L[c₀]), clamped into the middle of bin c."""
        delta, index = update.to(self.marks.device)
        assert index is not None
        scale, position, old, movable = self._read(index)
        new = torch.bucketize(position + delta, self.edges)
        low, high = torch.cat([self.levels[:1], self.edges]), torch.cat([self.edges, self.levels[-1:]])
        margin, moves = MARGIN * (high - low), (new != old) & movable
        moved = position + self.levels[new] - self.levels[old]
        moved.clamp_((low + margin)[new], (high - margin)[new])
        return Change((moved * scale).to(self.dtype)[moves], index[moves])


def paper_floor(weight: Tensor, delta: Tensor, variant: str) -> Tensor:
    """The paper's floor: each update with 0 < |Δ| < δ is raised to δ·sign(Δ), or set to zero."""
    if variant.startswith("tensor"):
        smallest = (weight.max().float() - weight.min().float()) / 16
    else:
        smallest = 0.704 * SMALLEST_BIN_WIDTH * block_scales(weight)
    raised = torch.zeros_like(delta) if variant.endswith("zero") else smallest * delta.sign()
    return torch.where(delta.abs() < smallest, raised, delta)
