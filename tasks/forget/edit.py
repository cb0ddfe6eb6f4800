"""The steps that make a deletion's edit. They are given no probe of its test."""

from itertools import chain

from mansu_core.data.prompts import Span
from mansu_core.deletion.case import Case
from mansu_core.deletion.editing import Editor, edited_matrices, undoing
from mansu_core.deletion.objective import Erasing
from mansu_core.deletion.settings import EditSettings
from mansu_core.deletion.training_text import recite
from mansu_core.digests import to_json
from mansu_core.evaluation.wordings import answer_span
from mansu_core.models.quantized import apply_format
from mansu_core.models.weights import stored_matrices
from mansu_core.quantization.shards import sharded
from mansu_core.scratch import Spool
from mansu_tasks.context import Context
from mansu_tasks.judge.steps import load_in
from mansu_tasks.payloads import load_rows
from mansu_tasks.step import Files, step
from mansu_tasks.store.artifacts import Artifact


@step("recite", sensitive=True)
def recite_training_text(ctx: Context, case: Artifact) -> Files:
    return {"texts.json": to_json(recite(*load_in(ctx, "bf16"), Case.of(ctx.store.read_json(case, "case.json"))))}


@step("erase", sensitive=True)
def erase(ctx: Context, case: Artifact, general: Artifact, settings: EditSettings, seed: int) -> Files:
    """The `undo` files turn the edited model back into this one, for the next request to start from."""
    model, codec = ctx.load()
    apply_format(model, "bf16")
    stored = stored_matrices(ctx.checkpoint, edited_matrices(model, settings.layers), model.device)
    spans = (answer_span(codec, row) for row in load_rows(ctx.store, general))
    prose = [Span(span.prompt[:1], span.prompt[1:] + span.target) for span in spans]
    objective = Erasing(model, codec, Case.of(ctx.store.read_json(case, "case.json")), settings, seed)
    edit = (editor := Editor(objective, stored, prose)).run()
    summary = [("summary.json", to_json({"matrices": list(stored), "tokens": editor.tokens}))]
    return Spool(chain(sharded("edit", edit), sharded("undo", undoing(edit, stored)), summary))
