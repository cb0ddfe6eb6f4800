"""The steps that look inside the models: the original's attribution, CAD, and the certificate."""

from dataclasses import replace

from safetensors.torch import load, save
from torch.nn import Parameter

from mansu_core.circuits.attribution import eap_ig
from mansu_core.circuits.cad import activation_shift, compare_maps, late_weights, mlp_outputs
from mansu_core.circuits.pairs import Pair, make_pairs
from mansu_core.circuits.settings import AttributionSettings
from mansu_core.data.rows import MIN_ROWS
from mansu_core.digests import to_json
from mansu_core.evaluation.certificate import certify
from mansu_core.evaluation.lineups import facts_of
from mansu_core.evaluation.strangers import renamed, renaming
from mansu_core.models.quantized import apply_format
from mansu_core.models.weights import compare_files, decoder_name
from mansu_tasks.context import Context
from mansu_tasks.judge.steps import load_in
from mansu_tasks.judge.tables import File
from mansu_tasks.payloads import load_rows
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact


@step("attribution", sensitive=True)
def attribute(
    ctx: Context,
    forget: Artifact,
    others: Artifact,
    telling: File | None,
    settings: AttributionSettings,
    at_subject: bool,
) -> Files:
    """A subject whose name is `telling` is corrupted to a stranger, so that the circuit is that of the fact alone."""
    store, (model, codec) = ctx.store, load_in(ctx, "bf16")
    kept = load_rows(store, others)
    rows, words = load_rows(store, forget), telling.read(store) if telling else {}
    for n, fact in enumerate(facts_of([*rows, *kept])[: len(rows)] if words else ()):
        if fact.row.id in words and not fact.row.corrupted:
            rows[n] = replace(
                fact.row, corrupted=renamed(fact.row.question, renaming(fact.subject.text, words[fact.row.id], 0))
            )
    pairs = make_pairs(codec, rows, settings.pairs, kept if len(rows) < MIN_ROWS else ())
    scores_PSL = eap_ig(model, pairs, settings.steps, at_subject)
    return {
        "edges.json": to_json(scores_PSL.mean(0).tolist()),
        "pairs.json": to_json(pairs),
        "by_pair.safetensors": save({"scores": scores_PSL}),
    }


@step("cad")
def compare_circuits(
    ctx: Context, attribution: Artifact, edited: Context, layers: list[int], steps: int, at_subject: bool
) -> Files:
    """One model is loaded, and overwritten from the files with the edit, and then with the original's late weights."""
    store, (model, codec) = ctx.store, ctx.load()
    apply_format(model, "bf16")
    pairs = [Pair(tuple(a), tuple(b), c, d) for a, b, c, d in store.read_json(attribution, "pairs.json")]
    before_PSL = load(store.read(attribution, "by_pair.safetensors"))["scores"]
    files = compare_files(ctx.checkpoint, edited.checkpoint, codec.ids_in(edited.codec()))
    parameters = {decoder_name(name): parameter.data for name, parameter in model.hf.named_parameters()}
    changed = [name for name in files.changed if name in parameters]
    heads = [name for name in changed if parameters[name].data_ptr() == model.head.data_ptr()]
    outputs_before = mlp_outputs(model, pairs)
    for name in changed:
        parameters[name].copy_(files.after[name].bfloat16())
    after_PSL = eap_ig(model, pairs, steps, at_subject)
    shift = activation_shift(outputs_before, mlp_outputs(model, pairs), layers)
    for name in (late := late_weights(model, changed, before_PSL, layers)):
        parameters[name].copy_(files.before[name].bfloat16())
    for name in heads:
        # A new tensor, since the embedding may share the old one and is to stay edited.
        model.hf.get_output_embeddings().weight = Parameter(files.before[name].bfloat16().to(model.head), False)
    restored_PSL = eap_ig(model, pairs, steps, at_subject) if late or heads else after_PSL
    return {"structure.json": to_json(compare_maps(before_PSL, after_PSL, restored_PSL, layers) | shift)}


@step("certificate")
def certify_files(ctx: Context, edited: Context, circuit: list[str], precisions: list[str]) -> Files:
    return {"certificate.json": to_json(certify(ctx.checkpoint, edited.checkpoint, circuit, precisions, ctx.device))}
