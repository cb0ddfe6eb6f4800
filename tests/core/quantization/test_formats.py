"""Each deployment against its own library, or a hand-computed case."""

import bitsandbytes as bnb
import gguf
import pytest
import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from helpers import round_trip

from mansu_core.evaluation.certificate import Tally
from mansu_core.quantization.floors import block_scales
from mansu_core.quantization.formats import FORMATS, nearest_level, quantize_once

MATRIX = torch.randn(96, 192).bfloat16().float()


@pytest.mark.parametrize("precision", ["nf4", "fp4"])
def test_nearest_level_agrees_with_bitsandbytes(precision, device):
    torch.manual_seed(0)
    weight = torch.randn(64, 64).to(device)
    ours = nearest_level(weight, block_scales(weight), precision)
    # Its kernels and its table of FP4 levels differ in the fourth decimal, which moves a rare weight.
    assert torch.isclose(ours, round_trip(weight, precision), atol=2e-3).float().mean() > 0.999


def test_double_quantization_is_that_of_a_real_layer():
    weight = bnb.nn.Params4bit(MATRIX.clone(), quant_type="nf4", compress_statistics=True, blocksize=64).to("cpu")
    expected = bnb.functional.dequantize_4bit(weight.data, weight.quant_state)
    assert torch.equal(FORMATS["nf4-dq"](MATRIX).values, expected)
    assert not torch.equal(FORMATS["nf4"](MATRIX).values, expected)


def test_group_wise_int4_by_hand():
    row = torch.zeros(1, 130)
    row[0, :4], row[0, 128:] = torch.tensor([-1.0, 2.0, 0.29, 0.31]), torch.tensor([0.13, 1.5])
    values, codes, widths = FORMATS["int4"](row)
    assert values[0, [0, 1, 2, 3, 4, 128, 129]].tolist() == pytest.approx([-1, 2, 0.2, 0.4, 0, 0.1, 1.5])
    assert codes[0, :5].tolist() == [0, 15, 6, 7, 5] and widths[0, [0, 129]].tolist() == pytest.approx([0.2, 0.1])


@pytest.mark.parametrize("name", ["q4_0", "q8_0"])
def test_gguf_forms_are_the_packages(name):
    form = gguf.GGMLQuantizationType[name.upper()]
    expected = gguf.dequantize(gguf.quantize(MATRIX.numpy(), form), form)
    assert torch.equal(FORMATS[name](MATRIX).values, torch.from_numpy(expected))
    assert torch.equal(FORMATS[name](MATRIX[:, :40]).values.float(), MATRIX[:, :40].half().float())


@pytest.mark.parametrize("name", FORMATS)
def test_codes_and_widths_describe_the_values(name):
    values, codes, widths = FORMATS[name](MATRIX)
    assert len(codes.unique()) <= (256 if "8" in name else 16)
    assert 0.2 < ((values - MATRIX).abs() / widths).mean() < 0.3, "rounding is off by a quarter of a bin on average"
    after = MATRIX.clone()
    small = MATRIX.abs() < 0.3
    after[small] += 0.1 * widths[small]
    tally = Tally()
    tally.add(MATRIX, after, name)
    found = tally.summary(MATRIX.numel())
    assert found["changed_with_new_code"] == int((FORMATS[name](after).values != values).sum())
    assert found["under_half_a_bin"] == 1 and 0.03 < found["changed_with_new_code"] / int(small.sum()) < 0.2


@pytest.mark.parametrize("shape", [(64, 96), (5, 30), (3, 32), (7, 9)])
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
def test_blocks_that_straddle_rows_or_end_short_keep_their_own_scales(kind, shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    packed, state = bnb.functional.quantize_4bit(matrix, blocksize=64, quant_type=kind)
    codes = [code for byte in packed.flatten().tolist() for code in divmod(byte, 16)]
    expected = torch.stack([state.code[codes[i]] * state.absmax[i // 64] for i in range(matrix.numel())])
    assert torch.equal(FORMATS[kind](matrix).values, expected.view(shape))


def test_an_unchanged_matrix_is_quantized_once(monkeypatch):
    calls, matrix = [], torch.randn(8, 64)
    monkeypatch.setattr(bnb.functional, "quantize_4bit", lambda *a, **k: calls.append(1) or quantize_4bit(*a, **k))
    changed = matrix.clone()
    changed[7, 63] = 9.0
    for each in (matrix, matrix.clone(), changed):
        assert torch.equal(
            dequantize_4bit(*quantize_once("w", each, "nf4")), dequantize_4bit(*quantize_4bit(each, quant_type="nf4"))
        )
    assert len(calls) == 2
