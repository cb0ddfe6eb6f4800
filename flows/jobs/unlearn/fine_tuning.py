"""The models that TOFU and MUSE start from: one that was taught the forget rows, and a reference that was not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mansu_core.data.rows import NO_SPACE, Row
from mansu_core.evaluation.wordings import asked
from mansu_core.finetune.settings import LoraSettings, Recipe, TeachSettings
from mansu_core.finetune.trace import Trace, make_trace
from mansu_core.finetune.tunable import Adapter, new_adapter
from mansu_core.finetune.writing import write_model
from mansu_core.models.checkpoint import Checkpoint, open_checkpoint
from mansu_core.revoke.splits import Question
from mansu_tasks.context import Context
from mansu_tasks.finetune import Weights, run_trace
from mansu_tasks.store.artifacts import Artifact, Store

#: A passage is taught from its second word on or, in a script without spaces, from its second character.
LONGEST_WORD = 40


@dataclass(frozen=True)
class FineTuning:
    adapter: Adapter
    examples: Artifact
    trace: Trace

    def run(self, label: str, ctx: Context, folder: Path) -> Context:
        # BF16 weights would swallow the steps. An adapter is float32 whatever the model computes in.
        teacher = ctx if self.adapter else replace(ctx, compute_dtype="float32")
        weights = run_trace.run(label, teacher, self.adapter, None, self.examples, self.trace)
        return ctx.of(written(ctx.store, weights, self.adapter, ctx.checkpoint, folder / label), weights)


def plan_fine_tuning(ctx: Context, rows: Sequence[Row], settings: TeachSettings) -> FineTuning:
    """Its seed is not the run's, so that every seed and method starts from the same model."""
    examples = list(map(_example, rows))
    recipe = Recipe(epochs=settings.epochs, batch_size=settings.batch_size, learning_rate=settings.learning_rate)
    lora = LoraSettings(rank=settings.lora_rank, alpha=2 * (settings.lora_rank or 1), dropout=0.0)
    adapter = new_adapter(lora, ctx.checkpoint.config)
    return FineTuning(adapter, ctx.store.stage("questions", examples), make_trace(recipe, examples, len(examples), 0))


def _example(row: Row) -> Question:
    if row.form != "passage":
        return Question("example", 0, asked(row).text, row.chat, [row.answer])
    text = f"{row.question} {row.answer}".replace(f"{NO_SPACE} ", "")
    opening, _, rest = text.partition(" ") if " " in text[:LONGEST_WORD] else (text[0] + NO_SPACE, "", text[1:])
    return Question("example", 0, opening, False, [rest])


def written(store: Store, weights: Artifact, adapter: Adapter, base: Checkpoint, folder: Path) -> Checkpoint:
    write_model(folder, Weights(weights).read(store), adapter, base)
    return open_checkpoint(str(folder))
