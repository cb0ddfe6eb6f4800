"""The steps that make the edit. They are given rows without their paraphrases, and no test row at all."""

import random
from dataclasses import asdict
from itertools import chain

import pandas as pd

from mansu_core.circuits.fisher import diagonal_fisher, frozen_masks
from mansu_core.circuits.settings import FisherSettings
from mansu_core.data.prompts import Scoring
from mansu_core.digests import to_json
from mansu_core.evaluation.settings import Scope
from mansu_core.evaluation.wordings import answer_span
from mansu_core.lazy import Lazy
from mansu_core.models.weights import stored_matrices
from mansu_core.quantization.settings import Floor
from mansu_core.quantization.shards import sharded
from mansu_core.scratch import Spool
from mansu_core.unlearn.augmentation import augment
from mansu_core.unlearn.method import TrainingPlan
from mansu_core.unlearn.objectives.base import Setup
from mansu_core.unlearn.selection import select
from mansu_core.unlearn.topic.held_text import augment_topic
from mansu_core.unlearn.training import candidate_steps, make_optimiser, train
from mansu_core.unlearn.validation import Edit, floored, validate, validation_probes
from mansu_tasks.context import Context
from mansu_tasks.payloads import dump_masks, dump_table, load_augmentation, load_masks, load_rows, load_sets, read_edit
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact


@step("fisher")
def mask_by_fisher(ctx: Context, retain: Artifact, layers: list[int], settings: FisherSettings) -> Files:
    model, codec = ctx.load()
    rows = load_rows(ctx.store, retain)
    rows = random.Random(0).sample(rows, min(settings.examples, len(rows)))
    examples = [answer_span(codec, row) for row in rows]
    frozen = frozen_masks(diagonal_fisher(model, model.layout.circuit_weights(layers), examples), settings.threshold)
    summary = {"examples": len(rows), "frozen_weights": sum(int(mask.sum()) for mask in frozen.values())}
    return {"frozen.safetensors": dump_masks(frozen), "summary.json": to_json(summary)}


@step("wordings", sensitive=True)
def augment_rows(ctx: Context, forget: Artifact, retain: Artifact, seed: int, scope: Scope) -> Files:
    write = augment_topic if scope == "topic" else augment
    augmentation = write(*ctx.load(), load_rows(ctx.store, forget), load_rows(ctx.store, retain), seed)
    return {"material.json": to_json(asdict(augmentation))}


@step("train", sensitive=True)
def train_weights(
    ctx: Context,
    rows: dict[str, Artifact],
    augmentation: Artifact | None,
    fisher: Artifact | None,
    plan: TrainingPlan,
    eight_bit: bool,
) -> Files:
    assert plan.settings.steps
    store, (model, codec) = ctx.store, ctx.load()
    stored = stored_matrices(ctx.checkpoint, plan.names, model.device) if plan.lattice else {}
    frozen = load_masks(store.read(fisher, "frozen.safetensors"), model.matrix) if fisher else {}
    setup = Setup(model, codec, plan, load_sets(store, rows), load_augmentation(store, augmentation))
    objective = plan.method.objective(setup)
    names, optimiser = make_optimiser(objective, stored, frozen, eight_bit)
    keep = candidate_steps(plan.settings.steps, plan.settings.candidates)
    files, curves = train(model, names, objective, optimiser, plan.settings.steps, keep)
    files.add([("kept.json", to_json(keep)), ("curves.parquet", dump_table(curves))])
    return files


@step("floor", sensitive=True)
def floor_and_select(
    ctx: Context,
    trained: Artifact,
    rows: dict[str, Artifact],
    augmentation: Artifact | None,
    floor: Floor,
    before_floor: bool,
    scoring: Scoring,
    drop_limit: float,
) -> Files:
    """Selection is in BF16 if it comes `before_floor`, and otherwise in both BF16 and NF4."""
    store, steps = ctx.store, ctx.store.read_json(trained, "kept.json")
    stored = stored_matrices(ctx.checkpoint, list(read_edit(store, trained, str(steps[-1]))), ctx.device)

    def candidate(step: int, floor: Floor) -> Edit:
        return floored(stored, read_edit(store, trained, str(step)), floor)

    edits = Lazy(steps, lambda step: candidate(step, "none" if before_floor else floor))
    probes = validation_probes(load_sets(store, rows), load_augmentation(store, augmentation), scoring)
    precisions = ("bf16",) if before_floor else ("bf16", "nf4")
    model, codec = ctx.load()
    validation = pd.concat([validate(model, codec, probes, stored, edits, precision) for precision in precisions])
    chosen = select(validation, drop_limit, before_floor)
    selection = {"step": chosen, "validation": validation.to_dict("records")}
    return Spool(chain(sharded("edit", candidate(chosen, floor)), [("selection.json", to_json(selection))]))
