"""What saves memory must not change the result, and a run that cannot fit is refused before it starts."""

import json
import shlex
import weakref

import pytest
import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from bitsandbytes.nn import Linear4bit
from test_methods import assembled

import mansu
from mansu.cli import main
from mansu_core import quantization
from mansu_core.assembly import make_optimiser
from mansu_core.attribution import eap_ig
from mansu_core.deployment import deploy, install, use_real_layer
from mansu_core.fisher import diagonal_fisher, kth_smallest
from mansu_core.floors import NF4_LEVELS, Lattice, block_scales
from mansu_core.gradients import Gradient
from mansu_core.model import load_model
from mansu_core.moments import Moment
from mansu_core.optimisers import DenseAdam
from mansu_core.overlay import overlaid
from mansu_core.pairs import Pair
from mansu_core.quantization import nf4_codes, quantize, quantize_once
from mansu_core.spans import Span
from mansu_core.training import train
from mansu_tasks import job

LLAMA_8B = {
    "model_type": "llama", "dtype": "bfloat16", "hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256,
    "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": False,
}  # fmt: skip


def close(ours, expected, tolerance=1e-4):
    assert expected.norm() > 0 and (ours - expected).norm() <= tolerance * expected.norm()


def held_for_backward(work):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        return work(), sum(sizes)


def trained(model, method, eight_bit=False, steps=4):
    floor = "lattice" if method == "mansu" else "none"
    recipe, objective = assembled(model, method, floor)
    stored = {name: model.matrix(name).bfloat16() for name in recipe.names}
    names, optimiser = make_optimiser(objective, recipe, stored, {}, eight_bit)
    return optimiser, lambda: train(model, names, objective, optimiser, steps, [steps]).curves


def update_of(optimiser):
    return torch.cat([each.flatten() for each in (vars(optimiser).get("deltas") or optimiser.updates).values()])


@pytest.mark.parametrize(("micro_batch", "checkpointing"), [(20, False), (None, True), (5, True)])
@pytest.mark.parametrize(
    ("kind", "method"), [("llama", "mansu"), ("gpt2", "npo"), ("gemma2", "rmu"), ("mistral", "mansu-paper")]
)
def test_micro_batches_and_checkpointing_give_one_large_batchs_gradients(model, method, micro_batch, checkpointing):
    def measure():
        recipe, objective = assembled(model, method)
        terms = objective.terms(0.5)
        with overlaid(model, {}, {recipe.names[0]: lambda matrix: matrix + 0.5 * matrix.roll(1, 0)}):
            return held_for_backward(lambda: [term.backward(model, recipe.names) for term in terms])

    whole, held = measure()
    model.micro_batch = micro_batch
    if checkpointing:
        model.checkpoint_blocks()
    parts, less = measure()
    assert less < held / 2
    for (expected_loss, expected), (loss, gradients) in zip(whole, parts, strict=True):
        assert loss == pytest.approx(expected_loss, rel=1e-4)
        close(*(torch.cat([each.dense().flatten() for each in side.values()]) for side in (gradients, expected)))


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_attribution_and_fisher_do_not_depend_on_them_either(model):
    pairs = [Pair((0, 5, 6, 7, 8), (0, 9, 6, 7, 8), 3, 4), Pair((0, 7, 2), (0, 8, 2), 5, 6)]
    spans, names = [Span((0, 5, 6), (7, 8)), Span((0, 9), (10,))], model.layout.circuit_weights([1])
    alone = torch.cat([eap_ig(model, [pair], 2) for pair in pairs])
    close(eap_ig(model, pairs, 2), alone)
    expected = diagonal_fisher(model, names, spans)
    model.micro_batch = 4
    model.checkpoint_blocks()
    close(eap_ig(model, pairs, 2), alone)
    for name, values in diagonal_fisher(model, names, spans).items():
        close(values, expected[name])


def test_a_gradient_is_the_same_as_factors_or_folded():
    torch.manual_seed(0)
    x, g, whitener = torch.randn(40, 8), torch.randn(40, 12), torch.randn(8, 8)
    gradient = Gradient(torch.empty(12, 8), torch.device("cpu"))
    for end in range(2, 41, 2):
        gradient.add(x[end - 2 : end], g[end - 2 : end])
        close(gradient.dense().mul_(2), 2 * g[:end].T @ x[:end])
        close(gradient.dense(whitener), g[:end].T @ x[:end] @ whitener)
        assert sum(len(part) for part, _ in gradient.factors) <= 4


@pytest.mark.parametrize("kind", ["llama"])
def test_a_step_that_runs_out_of_memory_is_taken_again_in_parts(model):
    expected, run = trained(model, "mansu")
    curves = run()
    optimiser, run = trained(model, "mansu")
    room, passes = 70, []

    def fill(_, inputs):
        passes.append(inputs[0].shape[1])
        # It strikes in the second step, once its rows have been drawn.
        if len(passes) > 4 and passes[-1] > room:
            raise torch.OutOfMemoryError

    model.blocks[1].register_forward_pre_hook(fill)
    assert list(run()["forget"]) == pytest.approx(list(curves["forget"]), rel=1e-3) and model.micro_batch == 64
    close(update_of(optimiser), update_of(expected), 1e-2)
    room = 1
    with pytest.raises(torch.OutOfMemoryError):
        run()


@pytest.mark.parametrize("kind", ["llama"])
def test_dense_steps_are_those_of_torchs_adamw(model):
    torch.manual_seed(0)
    (name,) = model.layout.down_weights([0])
    ours, delta = DenseAdam(model, [name], {}, 0.01), torch.zeros_like(model.matrix(name))
    adam = torch.optim.AdamW([delta], 0.01, weight_decay=0)
    for number in range(1, 6):
        delta.grad = torch.randn_like(delta)
        adam.step()
        ours.step(name, delta.grad, number, 0)
    close(ours.deltas[name], delta)


@pytest.mark.parametrize("kind", ["llama"])
@pytest.mark.parametrize("method", ["mansu", "ga"])
def test_eight_bit_state_is_smaller_and_trains_alike(model, method):
    (wide, run_wide), (narrow, run_narrow) = (trained(model, method, eight_bit) for eight_bit in (False, True))
    run_wide(), run_narrow()
    assert sum(t.nbytes for t in narrow.state().values()) < 0.65 * sum(t.nbytes for t in wide.state().values())
    close(update_of(narrow), update_of(wide), 0.1)


def test_small_squares_survive_eight_bits(device):
    squares = torch.logspace(-8, 0, 256, device=device)
    moment = Moment(squares, eight_bit=True, squares=True)
    with moment.opened() as values:
        values += squares
    with moment.opened() as values:
        assert (values / squares).log2().abs().max() < 1.5


@pytest.mark.parametrize("precision", ["nf4", "fp4", "nf4-dq"])
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_real_layers_and_trainings_overlay_compute_what_is_deployed(tiny, kind, precision, device):
    model, real, deployed = (load_model(tiny(kind), place, "float32") for place in (device, device, "cpu"))
    ids = torch.arange(2, 14, device=device)[None]
    for each, form in ((model, "bf16"), (real, "bf16"), (deployed, precision)):
        deploy(each, form)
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


def test_an_unchanged_matrix_is_quantized_once(monkeypatch):
    calls, matrix = [], torch.randn(8, 64)
    monkeypatch.setattr(quantization, "quantize_4bit", lambda *a, **k: calls.append(1) or quantize_4bit(*a, **k))
    changed = matrix.clone()
    changed[7, 63] = 9.0
    for each in (matrix, matrix.clone(), changed):
        assert torch.equal(
            dequantize_4bit(*quantize_once("w", each, "nf4")), dequantize_4bit(*quantize_4bit(each, quant_type="nf4"))
        )
    assert len(calls) == 2


@pytest.mark.parametrize("size", [0.0005, 0.006, 0.05])
def test_the_lattices_marks_miss_no_crossing(size):
    torch.manual_seed(0)
    weight, update = torch.randn(256, 256).bfloat16(), size * torch.randn(256, 256)
    position = weight / block_scales(weight)
    moved = torch.bucketize(position + update, (NF4_LEVELS[1:] + NF4_LEVELS[:-1]) / 2) != nf4_codes(weight)[0]
    expected = (moved & (position.abs() < 1)).flatten().nonzero()[:, 0]
    assert len(expected) and torch.equal(Lattice(weight).crossing(update).positions, expected)


def test_the_threshold_counts_past_two_to_the_31():
    one = torch.arange(2.0**20)
    assert kth_smallest([one] * 2100, 2**31 + 1) == 2**31 // 2100


def test_a_run_holds_one_model_at_a_time_and_only_eight_bits_change_a_key(settings, monkeypatch):
    models = []

    def load_one(*arguments):
        assert all(earlier() is None for earlier in models), "an earlier model is still in memory"
        model = load_model(*arguments)
        models.append(weakref.ref(model.head))
        return model

    monkeypatch.setattr(job, "load_model", load_one)
    resources = {"micro_batch": 40, "checkpointing": True, "eight_bit_state": True}
    report = mansu.unlearn(**settings | {"relearn.steps": 2}, resources=resources).report
    assert report["certificate"]["holds"] and len(models) > 10
    steps = mansu.unlearn(**settings | {"relearn.steps": 2}).report["steps"]
    assert next(step["name"] for step in steps if not step["cached"]) == "train"


def test_a_run_that_cannot_fit_is_refused_before_any_step(settings):
    with pytest.raises(mansu.InputError, match=r"would need about .* has 0\.5 GB\. No setting"):
        mansu.unlearn(**settings, resources={"memory_gb": 0.5}, on_step=pytest.fail)
    assert not settings["out"].exists()


@pytest.mark.parametrize("more", [[], ["--set", "method=npo"], ["--tokens", "512", "--answer-tokens", "511"]])
def test_the_settings_named_for_8b_on_40_gb_fit_by_the_estimate(tmp_path, capsys, more):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B))
    command = ["estimate", "--model", str(tmp_path), "--set", "device=cuda", "--set", "resources.memory_gb=40", *more]
    assert main(command) == 2
    assert main(command + shlex.split(capsys.readouterr().err.split("`")[1])) == 0
    assert 16.06 < float(capsys.readouterr().out.split()[1]) < 17, "8.03 billion weights of two bytes"
    documented = ["--set", "resources.eight_bit_state=true", "--set", "resources.checkpointing=true"]
    assert main(command[:7] + documented) == 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_computes_in_bf16_with_sdpa_and_real_4_bit_layers(settings):
    report = mansu.unlearn(**settings).report
    assert (report["device"], report["compute_dtype"], report["certificate"]["holds"]) == ("cuda", "bfloat16", True)
    model = load_model(settings["model"], "cuda", "bfloat16")
    deploy(model, "nf4")
    assert model.config._attn_implementation == "sdpa"
    assert all(isinstance(model.module(name), Linear4bit) for name in model.quantizable())
