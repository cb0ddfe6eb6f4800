"""The relearning probe: how much comes back when someone fine-tunes the model a little."""

import random
from collections.abc import Mapping, Sequence
from itertools import islice

import pandas as pd

from mansu_core.data.prompts import Codec, Scoring
from mansu_core.data.rows import Row
from mansu_core.evaluation.items import Item, answer_span
from mansu_core.evaluation.scores import rank_items
from mansu_core.evaluation.settings import RelearnSettings
from mansu_core.finetune.loop import mean_nll, optimise
from mansu_core.finetune.settings import LoraSettings, Optimisation
from mansu_core.finetune.trace import ShuffledCycle, Trace
from mansu_core.finetune.tunable import make_tunable, new_adapter
from mansu_core.models.model import Model

POINTS = 2


def halves(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """The rows to fine-tune on, and those to score. They are the same for every seed and method."""
    shuffled = random.Random(0).sample(rows, len(rows))
    return shuffled[: len(rows) // 2], shuffled[len(rows) // 2 :]


def relearn(
    model: Model,
    codec: Codec,
    training_sets: Mapping[str, Sequence[Row]],
    watched: Sequence[Item],
    scoring: Scoring,
    settings: RelearnSettings,
) -> pd.DataFrame:
    """The scores on `watched`, by `probe` and `step`, while a LoRA adapter learns each of `lessons` afresh.

    An adapter costs the same whatever the method trained, and fits wherever the model does.
    """
    tunable = make_tunable(model, new_adapter(LoraSettings(dropout=0.0), model.hf.config.model_type))
    start, before = tunable.theta(), rank_items(model, codec, watched)
    points = {-(-settings.steps * (n + 1) // POINTS) for n in range(POINTS)}
    optimiser = Optimisation(learning_rate=settings.learning_rate, schedule="constant")
    tables = []

    def run(probe: str, rows: Sequence[Row]) -> None:
        turns = ShuffledCycle(range(len(rows)), random.Random(0))
        batches = [list(islice(turns, min(settings.batch_size, len(rows)))) for _ in range(settings.steps)]
        tables.append(before.assign(probe=probe, step=0))

        def watch(step: int) -> None:
            if step in points:
                tables.append(rank_items(model, codec, watched).assign(probe=probe, step=step))

        tunable.assign(start)
        optimise(
            list(tunable.parameters.values()),
            lambda batch: mean_nll(model, [answer_span(codec, rows[n], scoring) for n in batch]),
            Trace(optimiser=optimiser, seed=0, batches=batches),
            watch,
        )

    for probe, rows in training_sets.items():
        run(probe, rows)
    return pd.concat(tables, ignore_index=True)
