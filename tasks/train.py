"""The steps that make the edit. They are given rows without their paraphrases, and no test row at all."""

import random
from dataclasses import asdict

import pandas as pd

from mansu_core.conditioning import input_whiteners, rate_shares
from mansu_core.edits import dump_edit, load_edit
from mansu_core.elicitation import elicit
from mansu_core.floors import Lattice
from mansu_core.items import make_item
from mansu_core.objectives import Ascent, Levelling, Objective
from mansu_core.optimisers import DenseAdam, LatticeDescent, Optimiser
from mansu_core.prompts import plain_prompt
from mansu_core.selection import Edit, dense_edit, select, validate
from mansu_core.settings import Floor, Method, Scoring, TrainSettings
from mansu_core.training import candidate_steps, train
from mansu_core.weights import layout_in, stored_matrices
from mansu_core.wordings import make_wordings
from mansu_tasks.job import Job
from mansu_tasks.payloads import dump_table, load_masks, read_material, read_rows
from mansu_tasks.step import Files, step
from mansu_tasks.store import Artifact, to_json

VALIDATION_ROWS, PROBE_BATCHES = 64, 3


@step("wordings", sensitive=True)
def elicit_wordings(job: Job, forget: Artifact, retain: Artifact, seed: int) -> Files:
    material = elicit(*job.load(), read_rows(job.store, forget), read_rows(job.store, retain), seed)
    return {"material.json": to_json(asdict(material))}


@step("train", sensitive=True)
def train_circuit(
    job: Job,
    forget: Artifact,
    retain: Artifact,
    wordings: Artifact | None,
    fisher: Artifact,
    layers: list[int],
    method: Method,
    scoring: Scoring,
    settings: TrainSettings,
    seed: int,
) -> Files:
    assert settings.steps and settings.batch_size and settings.learning_rate and settings.retain_weight is not None
    store, (model, codec) = job.store, job.load()
    names = model.layout.circuit_weights(layers)
    stored = stored_matrices(job.checkpoint, names, model.device)
    frozen = load_masks(store.read(fisher, "frozen.safetensors"), stored)
    material = read_material(store, wordings)
    rows = make_wordings(read_rows(store, forget), read_rows(store, retain), material)
    shared = (model, codec, *rows, scoring, settings.batch_size, settings.retain_weight, seed)
    objective: Objective
    optimiser: Optimiser
    if method == "mansu":
        assert material
        objective = Levelling(*shared, material)
        whiteners = input_whiteners(model, names, objective.background())
        shares = rate_shares(model, whiteners, [objective.forget_term(0) for _ in range(PROBE_BATCHES)])
        names = [name for name in names if name in shares]
        lattices = {name: Lattice(stored[name], frozen[name]) for name in names}
        rates = {name: settings.learning_rate * shares[name] for name in names}
        optimiser = LatticeDescent(model, lattices, whiteners, rates)
    else:
        objective, optimiser = Ascent(*shared), DenseAdam(model, frozen, settings.learning_rate)
    keep = candidate_steps(settings.steps, settings.candidates)
    trained = train(model, names, objective, optimiser, settings.steps, keep)
    candidates = {f"{number}.safetensors": dump_edit(update) for number, update in trained.candidates.items()}
    return {**candidates, "kept.json": to_json(keep), "curves.parquet": dump_table(trained.curves)}


@step("floor", sensitive=True)
def floor_and_select(
    job: Job,
    trained: Artifact,
    forget: Artifact,
    retain: Artifact,
    utility: Artifact,
    wordings: Artifact | None,
    layers: list[int],
    floor: Floor,
    scoring: Scoring,
    drop_limit: float,
) -> Files:
    """Ours selects after the floor, in BF16 and NF4. The paper selects before it, in BF16."""
    store = job.store
    stored = stored_matrices(job.checkpoint, layout_in(job.checkpoint).circuit_weights(layers), job.device)
    updates = {n: load_edit(store.read(trained, f"{n}.safetensors")) for n in store.read_json(trained, "kept.json")}
    if floor == "lattice":
        edits: dict[int, Edit] = {n: {} for n in updates}
        for name in updates[max(updates)]:
            lattice = Lattice(stored[name])
            for n, update in updates.items():
                edits[n][name] = lattice.floor(update[name])
    else:
        edits = {n: dense_edit(stored, update, None) for n, update in updates.items()}

    groups = make_wordings(read_rows(store, forget), read_rows(store, retain), read_material(store, wordings))
    items = [
        make_item(name, each.row, None, prompt, scoring, turn)
        for name, group, count in zip(("forget", "retain"), groups, (2, 1), strict=True)
        for each in random.Random(0).sample(group, min(VALIDATION_ROWS, len(group)))
        for turn, prompt in enumerate(each.validation()[:count])
    ]
    items += [make_item("utility", row, None, plain_prompt(row.question), scoring) for row in read_rows(store, utility)]
    precisions = ("bf16", "nf4") if floor == "lattice" else ("bf16",)
    model, codec = job.load()
    validation = pd.concat([validate(model, codec, items, stored, edits, precision) for precision in precisions])
    chosen = select(validation, drop_limit, lowest=floor != "lattice")
    edit = edits[chosen] if floor == "lattice" else dense_edit(stored, updates[chosen], floor)
    selection = {"step": chosen, "validation": validation.drop(columns="noise").to_dict("records")}
    return {"edit.safetensors": dump_edit(edit), "selection.json": to_json(selection)}
