"""The steps that put a probe table to one model in one format, as it is and under attack."""

from dataclasses import dataclass

from mansu_core.data.prompts import Codec
from mansu_core.digests import to_json
from mansu_core.evaluation.recovery import recall, run_attacks
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.settings import Access, RelearnSettings
from mansu_core.evaluation.table import measure
from mansu_core.finetune.tunable import Adapter
from mansu_core.models.model import Model
from mansu_core.models.quantized import apply_format
from mansu_core.models.readout import other_readout
from mansu_tasks.context import Context
from mansu_tasks.finetune import TRAINED, Point, merged_at, tunable_at
from mansu_tasks.judge.tables import Part, ProbeTable, probes_of
from mansu_tasks.payloads import dump_table
from mansu_tasks.step import Files, step

ANSWERS = "answers.parquet"


@dataclass(frozen=True)
class Tuned:
    """The context's model with these fine-tuned weights."""

    adapter: Adapter
    point: Point


def load_in(ctx: Context, precision: str, tuned: Tuned | None = None, attacked: bool = False) -> tuple[Model, Codec]:
    """The next step gets the same model if it asks for it, so the caller must leave it as it was. One that is to be
    `attacked` has plain matrices: an adapter is merged, and 4-bit weights are dequantized on a GPU too."""
    if tuned and precision == TRAINED and not attacked:
        tunable, codec = tunable_at(ctx, tuned.adapter, tuned.point.read(ctx.store))
        return tunable.model, codec
    key = to_json([ctx.identity(), precision, repr(tuned), attacked and ctx.device != "cpu"])
    if key not in ctx.kept:
        model, codec = merged_at(ctx, tuned.adapter, tuned.point.read(ctx.store)) if tuned else ctx.load()
        if precision != TRAINED:
            apply_format(model, precision, dequantized=attacked)
        ctx.kept[key] = model, codec
    model, codec = ctx.kept[key]
    return model, codec


@dataclass(frozen=True)
class Asking:
    #: How many tokens are generated beyond an answer's own length, and whether `attacks` is full.
    max_new_tokens: int
    full: bool


@step("probe", sensitive=True)
def probe(
    ctx: Context,
    tuned: Tuned | None,
    precision: str,
    table: ProbeTable,
    part: Part,
    asking: Asking,
    original: Context | None = None,
) -> Files:
    """The lens also reads through the head of the `original`, if that differs."""
    model, codec = load_in(ctx, precision, tuned)
    readout = other_readout(original.checkpoint, model, codec.ids_in(original.codec())) if original else None
    examiner = Examiner(model, codec, asking.max_new_tokens, asking.full, readout)
    return {ANSWERS: dump_table(measure(examiner, probes_of(table, ctx.store, part)))}


@step("recall", sensitive=True)
def recall_facts(ctx: Context, tuned: Tuned | None, precision: str, table: ProbeTable) -> Files:
    """What the original knows, of which an attack may bring back a share."""
    watched = table.target(ctx.store, RelearnSettings()).watched
    return {ANSWERS: dump_table(recall(Examiner(*load_in(ctx, precision, tuned)), watched))}


@step("attack", sensitive=True)
def attack(
    ctx: Context,
    tuned: Tuned | None,
    precision: str,
    table: ProbeTable,
    access: Access,
    relearn: RelearnSettings | None,
    full: bool,
) -> Files:
    examiner = Examiner(*load_in(ctx, precision, tuned, attacked=True), full=full, dense=not ctx.opaque)
    # If an attack is cut short, no later step may get the model that it left.
    kept = ctx.kept.popitem()
    recalled = run_attacks(examiner, table.target(ctx.store, relearn or RelearnSettings()), access)
    ctx.kept.update([kept])
    return {ANSWERS: dump_table(recalled)}
