"""The steps that make the edit. They are given rows without their paraphrases, and no test row at all."""

from collections.abc import Mapping
from dataclasses import asdict

import pandas as pd
from torch import Tensor

from mansu_core.assembly import Recipe, make_objective, make_optimiser
from mansu_core.choosing import select
from mansu_core.edits import dump_edit, load_edit
from mansu_core.elicitation import elicit
from mansu_core.selection import Edit, floored, validate, validation_items
from mansu_core.settings import Floor, Scoring
from mansu_core.training import candidate_steps, train
from mansu_core.weights import stored_matrices
from mansu_tasks.job import Job
from mansu_tasks.payloads import dump_table, load_masks, read_material, read_rows, read_sets
from mansu_tasks.step import Files, step
from mansu_tasks.store import Artifact, to_json


@step("wordings", sensitive=True)
def elicit_wordings(job: Job, forget: Artifact, retain: Artifact, seed: int) -> Files:
    material = elicit(*job.load(), read_rows(job.store, forget), read_rows(job.store, retain), seed)
    return {"material.json": to_json(asdict(material))}


@step("train", sensitive=True)
def train_weights(
    job: Job,
    rows: dict[str, Artifact],
    wordings: Artifact | None,
    fisher: Artifact | None,
    recipe: Recipe,
    eight_bit: bool,
) -> Files:
    assert recipe.settings.steps
    store, (model, codec) = job.store, job.load()
    stored = stored_matrices(job.checkpoint, recipe.names, model.device) if recipe.lattice else {}
    frozen = load_masks(store.read(fisher, "frozen.safetensors"), model.matrix) if fisher else {}
    objective = make_objective(model, codec, recipe, read_sets(store, rows), read_material(store, wordings))
    names, optimiser = make_optimiser(objective, recipe, stored, frozen, eight_bit)
    keep = candidate_steps(recipe.settings.steps, recipe.settings.candidates)
    trained = train(model, names, objective, optimiser, recipe.settings.steps, keep)
    del optimiser
    candidates = {f"{number}.safetensors": dump_edit(trained.candidates.pop(number)) for number in keep}
    return {**candidates, "kept.json": to_json(keep), "curves.parquet": dump_table(trained.curves)}


@step("floor", sensitive=True)
def floor_and_select(
    job: Job,
    trained: Artifact,
    rows: dict[str, Artifact],
    wordings: Artifact | None,
    floor: Floor,
    as_the_paper: bool,
    scoring: Scoring,
    drop_limit: float,
) -> Files:
    """The paper selects before the floor, in BF16. Every other method selects after it, in BF16 and NF4."""
    store = job.store

    def read(steps: list[int], floor: Floor) -> tuple[Mapping[str, Tensor], dict[int, Edit]]:
        updates = {n: load_edit(store.read(trained, f"{n}.safetensors")) for n in steps}
        stored = stored_matrices(job.checkpoint, list(updates[max(updates)]), job.device)
        return stored, floored(stored, updates, floor)

    stored, edits = read(store.read_json(trained, "kept.json"), "none" if as_the_paper else floor)
    items = validation_items(read_sets(store, rows), read_material(store, wordings), scoring)
    precisions = ("bf16",) if as_the_paper else ("bf16", "nf4")
    model, codec = job.load()
    validation = pd.concat([validate(model, codec, items, stored, edits, precision) for precision in precisions])
    chosen = select(validation, drop_limit, as_the_paper)
    edit = (read([chosen], floor)[1] if as_the_paper else edits)[chosen]
    selection = {"step": chosen, "validation": validation.to_dict("records")}
    return {"edit.safetensors": dump_edit(edit), "selection.json": to_json(selection)}
