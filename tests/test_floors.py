import pytest
import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from helpers import ARCHITECTURES, save_tiny
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from mansu_core.certificate import Tally, certify
from mansu_core.checkpoint import open_checkpoint
from mansu_core.deployment import deploy
from mansu_core.edits import Change, dump_edit, load_edit, with_random_signs
from mansu_core.floors import NF4_LEVELS, Lattice, block_scales, paper_floor
from mansu_core.model import load_model
from mansu_core.quantization import nearest_level
from mansu_core.weights import export, stored_matrices


def round_trip(matrix, kind="nf4"):
    return dequantize_4bit(*quantize_4bit(matrix.float(), quant_type=kind))


def random_edit(weight, size):
    lattice = Lattice(weight)
    return lattice.floor(lattice.crossing(torch.randn(weight.shape).to(weight.device) * size))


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


@pytest.mark.parametrize("precision", ["nf4", "fp4"])
def test_nearest_level_agrees_with_bitsandbytes(precision, device):
    torch.manual_seed(0)
    weight = torch.randn(64, 64).to(device)
    ours = nearest_level(weight, block_scales(weight), precision)
    # Its kernels and its table of FP4 levels differ in the fourth decimal, which moves a rare weight.
    assert torch.isclose(ours, round_trip(weight, precision), atol=2e-3).float().mean() > 0.999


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


@pytest.mark.parametrize("precision", ["nf4", "fp4"])
@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "gpt2"])
def test_deploy_gives_the_logits_of_load_in_4bit(kind, precision, device, tmp_path, monkeypatch):
    # Rows are whole blocks here, since on others bitsandbytes' own AVX-512 kernel is wrong.
    monkeypatch.setitem(ARCHITECTURES, kind, ARCHITECTURES[kind] | {"intermediate_size": 128})
    ours = load_model(save_tiny(kind, tmp_path / "original", torch.float32), device, "float32")
    deploy(ours, "bf16")
    ours.hf.save_pretrained(tmp_path)
    deploy(ours, precision)
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type=precision)
    theirs = AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=config, dtype=torch.float32, device_map=device
    )
    for module in theirs.modules():
        module.support_avx512bf16_for_cpu = False  # That kernel computes in BF16.
    ids = torch.arange(2, 14, device=device)[None]
    torch.testing.assert_close(ours.hf(ids).logits, theirs(ids).logits, atol=1e-3, rtol=1e-3)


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


def test_edits_survive_storage_and_the_control_keeps_their_sizes():
    weight = torch.zeros(10, 10)
    edit = load_edit(dump_edit({"w": Change(torch.arange(1.0, 41), torch.arange(40) * 2)}))
    after = edit["w"].applied_to(weight)
    control = with_random_signs(weight, after, torch.Generator().manual_seed(0))
    assert after[0, :4].tolist() == [1, 0, 2, 0]
    assert torch.equal(control.abs(), after) and 10 < (control < 0).sum() < 30
