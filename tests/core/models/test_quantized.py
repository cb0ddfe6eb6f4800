import bitsandbytes as bnb
import pytest
import torch
from helpers import ARCHITECTURES, close, save_tiny
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from mansu_core.models.model import load_model
from mansu_core.models.overlay import overlaid
from mansu_core.models.quantized import apply_format, install, use_real_layer
from mansu_core.quantization.formats import quantize


@pytest.mark.parametrize("precision", ["nf4", "fp4"])
@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "gpt2"])
def test_deploy_gives_the_logits_of_load_in_4bit(kind, precision, device, tmp_path, monkeypatch):
    # Rows are whole blocks here, since on others bitsandbytes' own AVX-512 kernel is wrong.
    monkeypatch.setitem(ARCHITECTURES, kind, ARCHITECTURES[kind] | {"intermediate_size": 128})
    ours = load_model(save_tiny(kind, tmp_path / "original", torch.float32), device, "float32")
    apply_format(ours, "bf16")
    ours.hf.save_pretrained(tmp_path)
    apply_format(ours, precision)
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type=precision)
    theirs = AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=config, dtype=torch.float32, device_map=device
    )
    for module in theirs.modules():
        module.support_avx512bf16_for_cpu = False  # That kernel computes in BF16.
    ids = torch.arange(2, 14, device=device)[None]
    torch.testing.assert_close(ours.hf(ids).logits, theirs(ids).logits, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["llama"])
def test_int8_equals_a_real_layer_outliers_included(model, device):
    ours = model.blocks[0].mlp.up_proj
    real = bnb.nn.Linear8bitLt(64, 96, bias=False, has_fp16_weights=False, threshold=6.0)
    real.load_state_dict(ours.state_dict())
    x = torch.randn(1, 9, 64).half().float().to(device)
    x[0, 3, 7] = 40.0
    unquantized, expected = ours(x), real.to(device).eval()(x).float()
    apply_format(model, "int8")
    assert (ours(x) - expected).norm() < 0.1 * (unquantized - expected).norm()


@pytest.mark.parametrize("precision", ["nf4", "fp4", "nf4-dq"])
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_real_layers_and_trainings_overlay_compute_what_is_deployed(tiny, kind, precision, device):
    model, real, deployed = (load_model(tiny(kind), place, "float32") for place in (device, device, "cpu"))
    ids = torch.arange(2, 14, device=device)[None]
    for each, form in ((model, "bf16"), (real, "bf16"), (deployed, precision)):
        apply_format(each, form)
    for name in real.quantizable():
        # On a CPU with AVX-512, a real layer is itself wrong unless its rows are whole blocks.
        place = install if real.matrix(name).shape[1] % 64 else use_real_layer
        place(real, name, real.matrix(name), precision)
        real.module(name).support_avx512bf16_for_cpu = False  # That kernel computes in BF16.
    expected, own = deployed.hf(ids.cpu()).logits.to(device), model.hf(ids).logits
    close(real.hf(ids).logits, expected, 5e-3)
    packed = {name: quantize(model.matrix(name), precision) for name in model.quantizable()}
    with overlaid(model, packed, dict.fromkeys(model.layout.down_weights([1]), torch.clone)):
        close(model.hf(ids).logits, expected, 5e-3)
    assert torch.equal(model.hf(ids).logits, own) and (own - expected).norm() > 0.02 * own.norm()
