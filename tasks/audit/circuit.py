"""The steps that look inside the models: the original's attribution, CAD, and the certificate."""

import torch
from safetensors.torch import load, save

from mansu_core.circuits.attribution import eap_ig
from mansu_core.circuits.cad import activation_shift, compare_maps, mlp_outputs
from mansu_core.circuits.pairs import Pair, make_pairs
from mansu_core.circuits.settings import AttributionSettings
from mansu_core.digests import to_json
from mansu_core.evaluation.certificate import certify
from mansu_core.models.quantized import apply_format
from mansu_core.models.weights import compare_files, decoder_name
from mansu_core.quantization.edits import with_random_signs
from mansu_tasks.audit.score import load_quantized
from mansu_tasks.context import Context
from mansu_tasks.payloads import load_rows
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact


@step("attribution", sensitive=True)
def attribute(
    ctx: Context, forget: Artifact, others: Artifact | None, settings: AttributionSettings, at_subject: bool
) -> Files:
    model, codec = ctx.load()
    apply_format(model, "bf16")
    pairs = make_pairs(
        codec, load_rows(ctx.store, forget), settings.pairs, load_rows(ctx.store, others) if others else ()
    )
    scores_PSL = eap_ig(model, pairs, settings.steps, at_subject)
    return {
        "edges.json": to_json(scores_PSL.mean(0).tolist()),
        "pairs.json": to_json(pairs),
        "by_pair.safetensors": save({"scores": scores_PSL}),
    }


@step("cad")
def compare_circuits(
    ctx: Context, attribution: Artifact, edited: Context, layers: list[int], steps: int, at_subject: bool, seed: int
) -> Files:
    """One model is loaded, and overwritten from the files with the edit and then with its control."""
    store, (model, codec) = ctx.store, load_quantized(ctx, "bf16")
    pairs = [Pair(tuple(a), tuple(b), c, d) for a, b, c, d in store.read_json(attribution, "pairs.json")]
    files = compare_files(ctx.checkpoint, edited.checkpoint, codec.ids_in(edited.codec()))
    parameters = {decoder_name(name): parameter.data for name, parameter in model.hf.named_parameters()}
    changed = [name for name in files.changed if name in parameters]
    outputs_before = mlp_outputs(model, pairs)
    for name in changed:
        parameters[name].copy_(files.after[name].bfloat16())
    after_PSL = eap_ig(model, pairs, steps, at_subject)
    shift = activation_shift(outputs_before, mlp_outputs(model, pairs), layers)
    generator = torch.Generator().manual_seed(seed)
    for name in changed:
        parameters[name].copy_(with_random_signs(*files.pair(name), generator).bfloat16())
    control_PSL = eap_ig(model, pairs, steps, at_subject)
    before_PSL = load(store.read(attribution, "by_pair.safetensors"))["scores"]
    return {"structure.json": to_json(compare_maps(before_PSL, after_PSL, control_PSL, layers) | shift)}


@step("certificate")
def certify_files(ctx: Context, edited: Context, circuit: list[str], precisions: list[str]) -> Files:
    return {"certificate.json": to_json(certify(ctx.checkpoint, edited.checkpoint, circuit, precisions, ctx.device))}
