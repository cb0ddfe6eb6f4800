import pytest
import torch

from mansu_core.circuits.cad import activation_shift, cad, compare_maps


def test_cad_by_hand():
    scores = torch.tensor([1.0, -3.0])
    assert [float(cad(scores, after)) for after in (scores, 0 * scores, -scores, torch.tensor([2.0, -3.0]))] == [
        0,
        1,
        2,
        0.25,
    ]


def test_cad_reads_only_edges_into_the_circuit():
    torch.manual_seed(0)
    before = torch.randn(5, 4, 3)
    maps = compare_maps(before, before * torch.tensor([0.5, 9.0, 0.5]), before * 0.9, [0, 2])
    assert [maps[key] for key in ("cad", "control", "cosine", "norm_ratio")] == pytest.approx(
        [0.5, 0.1, 1, 0.5], abs=1e-6
    )
    assert maps["lead"]["low"] == pytest.approx(0.4, abs=1e-6)


def test_activation_shift_by_hand():
    before = torch.tensor([[[3.0, 4.0]], [[0.0, 2.0]]])
    after = torch.tensor([[[3.0, 5.0]], [[0.0, 3.0]]])
    assert activation_shift(before, after, [0]) == pytest.approx({"as_c": 0.2, "as_nc": 0.5})
