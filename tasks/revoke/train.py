"""The steps that make weights. None of them is given a validation or test prompt."""

from safetensors import SafetensorError
from safetensors.torch import save

from mansu_core.digests import sha256, to_json
from mansu_core.errors import InputError, MansuError
from mansu_core.finetune.tunable import Adapter, distance, make_tunable, norm
from mansu_core.models.model import load_model
from mansu_core.models.weights import read_shard
from mansu_core.revoke.baselines import unlearning_edits
from mansu_core.revoke.sidecar import memory_direction, sidecar
from mansu_core.revoke.sources import AdapterFile, Source
from mansu_core.revoke.splits import example_spans
from mansu_tasks.context import Context
from mansu_tasks.finetune import WEIGHTS, Point, Weights, kept_tunable, load_questions, tunable_at
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact


@step("import", sensitive=True)
def import_weights(ctx: Context, adapter: Adapter, source: Source) -> Files:
    if isinstance(source, AdapterFile):
        try:
            theta = {name: tensor.float() for name, tensor in read_shard(source.path).items()}
        except SafetensorError as error:
            raise InputError(f"{source.path} is damaged: {error}.") from None
        if sha256(source.path) != source.digest:
            raise MansuError(f"{source.path} changed during the run. Run it again.")
        tunable, _ = kept_tunable(ctx, adapter)
        tunable.assign(theta := tunable.without_copies(theta))
    else:
        theta = make_tunable(load_model(source.folder, "cpu", "float32", source.pickled), None).theta()
        source.check_unchanged()
    return {WEIGHTS: save(theta)}


@step("direction", sensitive=True)
def find_direction(ctx: Context, skill: Weights, memory: Weights) -> Files:
    return {WEIGHTS: save(memory_direction(skill.read(ctx.store), memory.read(ctx.store)))}


@step("sidecar", sensitive=True)
def find_sidecar(ctx: Context, positive: Weights, negative: Weights, direction: Weights, epsilon: float) -> Files:
    delta = direction.read(ctx.store)
    correction = sidecar(positive.read(ctx.store), negative.read(ctx.store), delta, epsilon)
    return {WEIGHTS: save(correction), "norms.json": to_json({"memory": norm(delta), "sidecar": norm(correction)})}


@step("distances")
def measure_distances(ctx: Context, origin: Point, others: dict[str, Point]) -> Files:
    theta = origin.read(ctx.store)
    return {"distances.json": to_json({name: distance(theta, p.read(ctx.store)) for name, p in others.items()})}


@step("baseline", sensitive=True)
def unlearn_baseline(
    ctx: Context,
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
    tunable, codec = tunable_at(ctx, adapter, start.read(ctx.store))
    forget, retain = (example_spans(codec, load_questions(ctx.store, examples)) for examples in (memory, safety))
    edits = unlearning_edits(tunable, method, forget, retain, learning_rate, batch_size, keep, seed)
    return {f"{number}.safetensors": save(edit) for number, edit in edits.items()}


@step("export", sensitive=True)
def export_point(ctx: Context, point: Point) -> Files:
    return {WEIGHTS: save(point.read(ctx.store))}
