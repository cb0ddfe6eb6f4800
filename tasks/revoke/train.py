"""The steps that make weights. None of them is given a validation or test prompt."""

import pandas as pd
from safetensors import SafetensorError
from safetensors.torch import save

from mansu_core.checkpoint import file_sha256
from mansu_core.errors import InputError, MansuError
from mansu_core.model import load_model
from mansu_core.revoke.baselines import unlearning_edits
from mansu_core.revoke.descent import example_spans, fine_tune
from mansu_core.revoke.sidecar import distance, memory_direction, norm, sidecar
from mansu_core.revoke.sources import AdapterFile, Source
from mansu_core.revoke.trace import Trace
from mansu_core.revoke.tuning import Adapter, make_tunable
from mansu_core.weights import read_shard
from mansu_tasks.job import Job
from mansu_tasks.payloads import dump_table
from mansu_tasks.revoke.points import WEIGHTS, Point, Weights, forget_model, read_paper, tunable_at
from mansu_tasks.step import Files, step
from mansu_tasks.store import Artifact, to_json


@step("import", sensitive=True)
def import_weights(job: Job, source: Source) -> Files:
    if isinstance(source, AdapterFile):
        try:
            theta = {name: tensor.float() for name, tensor in read_shard(source.path).items()}
        except SafetensorError as error:
            raise InputError(f"{source.path} is damaged: {error}.") from None
        if file_sha256(source.path) != source.digest:
            raise MansuError(f"{source.path} changed during the run. Run it again.")
    else:
        theta = make_tunable(load_model(source.folder, "cpu", "float32", source.pickled), None).theta()
        source.check_unchanged()
    return {WEIGHTS: save(theta)}


@step("fine-tune", sensitive=True)
def run_trace(job: Job, adapter: Adapter, start: Point | None, examples: Artifact, trace: Trace) -> Files:
    """Every stage, the replay, the endpoints and the oracle. With no `start`, from the base model."""
    if start:
        tunable, codec = tunable_at(job, adapter, start.read(job.store))
    else:
        forget_model()
        model, codec = job.load()
        tunable = make_tunable(model, adapter, trace.seed)
    losses = fine_tune(tunable, example_spans(codec, read_paper(job.store, examples)), trace)
    return {WEIGHTS: save(tunable.theta()), "curve.parquet": dump_table(pd.DataFrame({"loss": losses}))}


@step("direction", sensitive=True)
def find_direction(job: Job, skill: Weights, memory: Weights) -> Files:
    return {WEIGHTS: save(memory_direction(skill.read(job.store), memory.read(job.store)))}


@step("sidecar", sensitive=True)
def find_sidecar(job: Job, positive: Weights, negative: Weights, direction: Weights, epsilon: float) -> Files:
    delta = direction.read(job.store)
    correction = sidecar(positive.read(job.store), negative.read(job.store), delta, epsilon)
    return {WEIGHTS: save(correction), "norms.json": to_json({"memory": norm(delta), "sidecar": norm(correction)})}


@step("distances")
def measure_distances(job: Job, origin: Point, others: dict[str, Point]) -> Files:
    theta = origin.read(job.store)
    return {"distances.json": to_json({name: distance(theta, p.read(job.store)) for name, p in others.items()})}


@step("baseline", sensitive=True)
def unlearn_baseline(
    job: Job,
    adapter: Adapter,
    start: Weights,
    method: str,
    memory: Artifact,
    safety: Artifact,
    learning_rate: float,
    batch_size: int,
    keep: list[int],
    seed: int,
) -> Files:
    tunable, codec = tunable_at(job, adapter, start.read(job.store))
    forget, retain = (example_spans(codec, read_paper(job.store, examples)) for examples in (memory, safety))
    edits = unlearning_edits(tunable, method, forget, retain, learning_rate, batch_size, keep, seed)
    return {f"{number}.safetensors": save(edit) for number, edit in edits.items()}


@step("export", sensitive=True)
def export_point(job: Job, point: Point) -> Files:
    return {WEIGHTS: save(point.read(job.store))}
