"""The step that makes `mansu`'s edit for whole subjects. It is given no paraphrase, and no test row at all."""

import random
from itertools import chain

from mansu_core.digests import to_json
from mansu_core.models.architectures import layer_of
from mansu_core.models.overlay import in_precision
from mansu_core.models.weights import named_tensors, stored_matrices
from mansu_core.quantization.settings import Floor
from mansu_core.quantization.shards import sharded
from mansu_core.scratch import Spool
from mansu_core.unlearn.general_text import prose
from mansu_core.unlearn.method import TrainingPlan
from mansu_core.unlearn.overwrite.material import Request, make_material
from mansu_core.unlearn.overwrite.search import Budget, search
from mansu_core.unlearn.overwrite.solver import Solver
from mansu_core.unlearn.overwrite.validation import Validation
from mansu_core.unlearn.validation import with_floor
from mansu_tasks.context import Context
from mansu_tasks.judge.steps import load_in
from mansu_tasks.judge.tables import File
from mansu_tasks.payloads import dump_table, load_masks, load_names, load_sets
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact

#: The texts on which perplexity is validated.
TEXTS = 16


@step("overwrite", sensitive=True)
def overwrite_states(
    ctx: Context,
    sets: dict[str, Artifact],
    subjects: Artifact | None,
    telling: File | None,
    fisher: Artifact | None,
    plan: TrainingPlan,
    floor: Floor,
    budget: Budget,
) -> Files:
    store, (model, codec), rng = ctx.store, load_in(ctx, "bf16"), random.Random(plan.seed)
    rows, stored = load_sets(store, sets), dict(stored_matrices(ctx.checkpoint, plan.names, model.device))
    frozen = load_masks(store.read(fisher, "frozen.safetensors"), model.matrix) if fisher else {}
    layers, names = sorted(set(map(layer_of, plan.names))), [name.text for name in load_names(store, subjects)]
    request = Request(rows["forget"], rows["retain"], names, telling.read(store) if telling else {})
    material, tokens = make_material(model, codec, request, rng)
    validation = Validation.of(model, codec, rows, request, plan.scoring, prose(model, codec, TEXTS, rng))
    before = {}
    for precision in budget.precisions:
        with in_precision(model, precision):
            before[precision] = validation.scores()
    with tokens.overwritten(model):
        solver = Solver(model, material, layers, budget.precisions, stored, frozen)
        edit, curves, selection = search(solver, validation, before, plan, budget)
    edit = with_floor(stored, edit, floor) | tokens.edit(named_tensors(ctx.checkpoint))
    files = [("selection.json", to_json(selection)), ("curves.parquet", dump_table(curves))]
    return Spool(chain(sharded("edit", edit), files))
