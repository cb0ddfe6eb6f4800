"""The steps that measure a model: scores in each precision, CAD, and the certificate."""

from dataclasses import dataclass

from safetensors.torch import load

from mansu_core.attribution import eap_ig
from mansu_core.certificate import certify
from mansu_core.checkpoint import Checkpoint
from mansu_core.edits import edited, with_random_signs
from mansu_core.evaluation import evaluate
from mansu_core.items import Item, held_out_items
from mansu_core.pairs import Pair
from mansu_core.quantization import as_deployed, deploy
from mansu_core.settings import Scoring
from mansu_core.structure import activation_shift, compare_maps, mlp_outputs
from mansu_core.weights import layout_in, stored_matrices
from mansu_tasks.job import Job
from mansu_tasks.payloads import dump_table, read_edit, read_rows
from mansu_tasks.step import Files, step
from mansu_tasks.store import Artifact, Store, to_json


@dataclass(frozen=True)
class Exam:
    """Everything that decides which items a model is tested on."""

    rows: dict[str, Artifact]
    #: The sets whose own questions were trained on, and are therefore not asked.
    trained: list[str]
    text: Artifact
    scoring: Scoring
    chat: bool

    def items(self, store: Store) -> list[Item]:
        return [
            item
            for name, rows in sorted(self.rows.items())
            for item in held_out_items(name, read_rows(store, rows), name in self.trained, self.scoring, self.chat)
        ]


@step("evaluate")
def score(job: Job, exam: Exam, precision: str, max_new_tokens: int) -> Files:
    store, (model, codec) = job.store, job.load()
    deploy(model, precision)
    table = evaluate(model, codec, exam.items(store), store.read_json(exam.text, "text.json"), max_new_tokens)
    return {"scores.parquet": dump_table(table)}


@step("cad")
def compare_circuits(
    job: Job, attribution: Artifact, edit: Artifact, layers: list[int], steps: int, at_subject: bool, seed: int
) -> Files:
    store, (model, _) = job.store, job.load()
    deploy(model, "bf16")
    pairs = [Pair(tuple(a), tuple(b), c, d) for a, b, c, d in store.read_json(attribution, "pairs.json")]
    stored = stored_matrices(job.checkpoint, model.layout.circuit_weights(layers), model.device)
    changes = read_edit(store, edit)
    real, control = (
        {name: as_deployed(matrix, "bf16", model.head.dtype) for name, matrix in circuit.items()}
        for circuit in (edited(stored, changes), with_random_signs(stored, changes, seed))
    )
    outputs_before = mlp_outputs(model, pairs)
    with model.using(real):
        after_PSL = eap_ig(model, pairs, steps, at_subject)
        shift = activation_shift(outputs_before, mlp_outputs(model, pairs), layers)
    with model.using(control):
        control_PSL = eap_ig(model, pairs, steps, at_subject)
    before_PSL = load(store.read(attribution, "by_pair.safetensors"))["scores"]
    return {"structure.json": to_json(compare_maps(before_PSL, after_PSL, control_PSL, layers) | shift)}


@step("certificate")
def certify_export(job: Job, exported: Checkpoint, layers: list[int]) -> Files:
    circuit = layout_in(job.checkpoint).circuit_weights(layers)
    return {"certificate.json": to_json(certify(job.checkpoint, exported, circuit, job.device))}
