import torch

from mansu_core.quantization.edits import Change, dump_edit, load_edit


def test_edits_survive_storage():
    weight = torch.zeros(10, 10)
    edit = load_edit(dump_edit({"w": Change(torch.arange(1.0, 41), torch.arange(40) * 2)}))
    after = edit["w"].applied_to(weight)
    assert after[0, :4].tolist() == [1, 0, 2, 0]


def test_positions_are_stored_in_the_smaller_form_and_come_back_with_their_values():
    weights = torch.zeros(100, 640)
    for count, most in ((20, 400), (32000, 2 * 32000 + 8200)):
        change = Change(torch.randn(count).bfloat16(), torch.randperm(64000)[:count])
        data = dump_edit({"w": change})
        assert len(data) < most and torch.equal(load_edit(data)["w"].applied_to(weights), change.applied_to(weights))
