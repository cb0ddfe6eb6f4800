import pytest
import torch
from helpers import random_edit
from safetensors.torch import load_file, save_file

from mansu_core.evaluation.certificate import Tally, certify
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.weights import export, stored_matrices
from mansu_core.quantization.floors import NF4_LEVELS


def test_certificate_counts_by_hand():
    before = torch.zeros(2, 64)
    before[:, 0], before[1, 1] = 1.0, float(NF4_LEVELS[12])
    after = before.clone()
    after[0, 1], after[0, 2], after[1, 0] = 0.5, 0.001, 2.0
    tally = Tally()
    tally.add(before, after, "nf4")
    assert tally.counts == {
        "changed_weights": 3,
        "changed_with_new_code": 1,
        "unchanged_with_new_code": 1,
    }


@pytest.mark.parametrize("fault", [None, "nothing changed", "within a bin", "outside the circuit", "tensor missing"])
def test_certificate_holds_only_for_a_lattice_edit(tiny, tmp_path, fault):
    torch.manual_seed(0)
    original, name = open_checkpoint(str(tiny("gpt2"))), "h.1.mlp.c_fc.weight"
    weight = stored_matrices(original, [name], "cpu")[name]
    export(original, {name: random_edit(weight, 0 if fault == "nothing changed" else 0.01)}, tmp_path / "model")
    path = tmp_path / "model" / "model.safetensors"
    tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
    if fault == "within a bin":
        tensors[f"transformer.{name}"][:, 0] *= 1 + 1e-6
    if fault == "outside the circuit":
        tensors["transformer.ln_f.bias"][0] += 1e-6
    if fault == "tensor missing":
        del tensors["transformer.ln_f.bias"]
    save_file(tensors, path)
    assert certify(original, open_checkpoint(str(path.parent)), [name], [], "cpu")["holds"] == (fault is None)
