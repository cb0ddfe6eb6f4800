import pytest
import torch

from mansu_core.circuits.cad import activation_shift, cad, compare_maps, late_weights, work_left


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
    maps = compare_maps(before, before * torch.tensor([0.5, 9.0, 0.5]), before * 0.1, [0, 2])
    assert [maps[key] for key in ("cad", "work_left", "cosine", "norm_ratio")] == pytest.approx(
        [0.5, 0.5, 1, 0.5], abs=1e-6
    )
    assert compare_maps(before, 0 * before, 0.9 * before, [0, 2])["work"]["low"] == pytest.approx(0.9, abs=1e-6)


def test_work_left_by_hand():
    before, weights = torch.tensor([[3.0, 0.0], [0.0, 1.0]]), torch.ones(2)
    afters = (before, 9 * before, before.flip(1), -before, before * torch.tensor([0.0, 1.0]))
    assert [float(work_left(before, after, weights)) for after in afters] == [1, 1, 0, -1, 0.25]


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_what_is_late_begins_after_the_circuit(model):
    names, layout = [name for name, _ in model.decoder.named_parameters()], model.layout
    early, late = (
        late_weights(model, names, torch.tensor([[scores]]), [0, 2]) for scores in ([20.0, 0, 1], [1.0, 0, 1])
    )
    assert set(early) - set(late) == {name for name in names if name.startswith(f"{layout.blocks}.2.")}
    assert late and all(name.startswith(layout.last_norm) for name in late)


def test_activation_shift_by_hand():
    before = torch.tensor([[[3.0, 4.0]], [[0.0, 2.0]]])
    after = torch.tensor([[[3.0, 5.0]], [[0.0, 3.0]]])
    assert activation_shift(before, after, [0]) == pytest.approx({"as_c": 0.2, "as_nc": 0.5})
