"""The steps that compare an edited checkpoint with its original: CAD, and the certificate."""

import torch
from safetensors.torch import load

from mansu_core.attribution import eap_ig
from mansu_core.certificate import certify
from mansu_core.checkpoint import Checkpoint
from mansu_core.edits import with_random_signs
from mansu_core.pairs import Pair
from mansu_core.structure import activation_shift, compare_maps, mlp_outputs
from mansu_core.weights import compare_files, decoder_name
from mansu_tasks.job import Job
from mansu_tasks.measure import deployed
from mansu_tasks.step import Files, step
from mansu_tasks.store import Artifact, to_json


@step("cad")
def compare_circuits(
    job: Job, attribution: Artifact, edited: Checkpoint, layers: list[int], steps: int, at_subject: bool, seed: int
) -> Files:
    """One model is loaded, and overwritten from the files with the edit and then with its control."""
    store, (model, codec) = job.store, deployed(job, "bf16")
    pairs = [Pair(tuple(a), tuple(b), c, d) for a, b, c, d in store.read_json(attribution, "pairs.json")]
    files = compare_files(job.checkpoint, edited, codec.ids_in(job.of(edited).codec()))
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
def certify_files(job: Job, edited: Checkpoint, circuit: list[str], precisions: list[str]) -> Files:
    return {"certificate.json": to_json(certify(job.checkpoint, edited, circuit, precisions, job.device))}
