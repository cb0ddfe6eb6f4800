import pytest
import torch
from helpers import random_edit, round_trip

from mansu_core.quantization.floors import NF4_LEVELS, Lattice, block_scales, paper_floor
from mansu_core.quantization.formats import nf4_codes


def test_lattice_floor_by_hand():
    weight = torch.zeros(1, 64)
    weight[0, :5] = torch.tensor([2.0, 0.02, 0.02, 1.5, 0.07])
    update = torch.zeros(1, 64)
    update[0, :5] = torch.tensor([-0.5, 0.01, 0.05, 5.0, -0.09])
    lattice = Lattice(weight)
    after = lattice.floor(lattice.crossing(update)).applied_to(weight)[0, :5]
    # The absmax stays; 0.02 stays in its bin; 0.02 rises a level; 1.5 stops short of the absmax; 0.07 falls a
    # level to -0.056 of the scale, just inside the middle of its bin, which begins at -0.0549.
    top, below = 1 - 0.1 * (1 - 0.86148), 0.035 - 0.09105
    assert after.tolist() == pytest.approx([2.0, 0.02, 0.02 + 2 * 0.07958, 2 * top, 2 * below], abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("size", [0.003, 0.1, 3.0])
@pytest.mark.parametrize("shape", [(96, 128), (50, 70)])
def test_every_floored_weight_changes_in_nf4_and_no_other(dtype, size, shape, device):
    torch.manual_seed(0)
    before = (torch.randn(shape) * torch.rand(shape[0], 1)).to(device, dtype)
    before[3] = 0
    after = random_edit(before, size).applied_to(before)
    assert (after != before).any() and torch.equal(block_scales(after), block_scales(before))
    for cast in (dtype, torch.bfloat16):
        assert torch.equal(round_trip(after.to(cast)) != round_trip(before.to(cast)), after != before)


def test_frozen_weights_never_cross():
    torch.manual_seed(0)
    weight, frozen = torch.randn(8, 64), torch.rand(8, 64) < 0.5
    lattice = Lattice(weight, frozen)
    moved = lattice.floor(lattice.crossing(torch.randn(8, 64))).applied_to(weight) != weight
    assert moved.any() and not (moved & frozen).any()


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        ("tensor", [0.0, 0.25, -0.25, 0.9]),
        ("tensor-zero", [0.0, 0.0, 0.0, 0.9]),
        ("block", [0.0, 0.704 * 0.0796 * 3, -0.2, 0.9]),
        ("block-zero", [0.0, 0.0, -0.2, 0.9]),
    ],
)
def test_paper_floors_by_hand(variant, expected):
    weight, delta = torch.tensor([[3.0, -1.0, 0.5, 0.0]]), torch.tensor([[0.0, 0.001, -0.2, 0.9]])
    assert paper_floor(weight, delta, variant)[0].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("size", [0.0005, 0.006, 0.05])
def test_the_lattices_marks_miss_no_crossing(size):
    torch.manual_seed(0)
    weight, update = torch.randn(256, 256).bfloat16(), size * torch.randn(256, 256)
    position = weight / block_scales(weight)
    moved = torch.bucketize(position + update, (NF4_LEVELS[1:] + NF4_LEVELS[:-1]) / 2) != nf4_codes(weight)[0]
    expected = (moved & (position.abs() < 1)).flatten().nonzero()[:, 0]
    assert len(expected) and torch.equal(Lattice(weight).crossing(update).positions, expected)
