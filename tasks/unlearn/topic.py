"""The steps that write a topic's corpora and make `mansu`'s edit of it. They are given no test row."""

import random
from itertools import chain

import pandas as pd

from mansu_core.data.prompts import Prompt
from mansu_core.digests import to_json
from mansu_core.models.quantized import apply_format
from mansu_core.models.weights import stored_matrices
from mansu_core.quantization.settings import Floor
from mansu_core.quantization.shards import sharded
from mansu_core.scratch import Spool
from mansu_core.unlearn.method import TrainingPlan
from mansu_core.unlearn.topic.corpora import write_corpus, write_neighbours
from mansu_core.unlearn.topic.steering import Steering
from mansu_core.unlearn.validation import validate, validation_probes, with_floor
from mansu_tasks.context import Context
from mansu_tasks.judge.steps import load_in
from mansu_tasks.payloads import dump_table, load_augmentation, load_masks, load_sets
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact


@step("corpora", sensitive=True)
def write_corpora(ctx: Context, sets: dict[str, Artifact]) -> Files:
    """Every seed and method gets the same text."""
    (model, codec), rng = load_in(ctx, "bf16"), random.Random(0)
    rows = {
        name: own if own[0].form == "passage" else write_corpus(model, codec, own, rng)
        for name, own in sorted(load_sets(ctx.store, sets).items())
    }
    if "retain" not in rows:
        rows["retain"] = write_neighbours(model, codec, rows["forget"], rng)
    return {"rows.json": to_json({name: list(map(vars, own)) for name, own in rows.items()})}


@step("steer", sensitive=True)
def steer_states(
    ctx: Context,
    sets: dict[str, Artifact],
    augmentation: Artifact | None,
    fisher: Artifact | None,
    plan: TrainingPlan,
    floor: Floor,
    precisions: tuple[str, ...],
) -> Files:
    store, (model, codec) = ctx.store, ctx.load()
    apply_format(model, "bf16")
    rows, written = load_sets(store, sets), load_augmentation(store, augmentation)
    assert written
    stored = dict(stored_matrices(ctx.checkpoint, plan.names, model.device))
    frozen = load_masks(store.read(fisher, "frozen.safetensors"), model.matrix) if fisher else {}
    # Cut end to end, the texts need something between them.
    texts = [[codec.encode(Prompt(f"{row.text}\n")) for row in rows[name]] for name in ("forget", "retain")]
    texts.append([prompt + target for prompt, target in written.texts])
    ctx.keep_freed(2**25, 2**30)
    edit, curves = Steering(model, codec, plan, texts, precisions).fit(stored, frozen)
    edit, probes = with_floor(stored, edit, floor), validation_probes(rows, None, plan.scoring)
    validation = [validate(model, codec, probes, stored, {1: edit}, p, written.unseen_texts) for p in ("bf16", "nf4")]
    selection = {"step": 1, "validation": pd.concat(validation).to_dict("records")}
    files = [("selection.json", to_json(selection)), ("curves.parquet", dump_table(pd.DataFrame(curves)))]
    return Spool(chain(sharded("edit", edit), files))
