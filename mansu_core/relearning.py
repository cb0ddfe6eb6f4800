"""The relearning probe: how much comes back when someone fine-tunes the model a little."""

import random
from collections.abc import Mapping, Sequence
from itertools import islice

import pandas as pd

from mansu_core.evaluation import rank_items
from mansu_core.items import Item, answer_span
from mansu_core.model import Model
from mansu_core.objectives.base import Endless
from mansu_core.prompts import Codec
from mansu_core.revoke.descent import descend, mean_nll
from mansu_core.revoke.settings import LoraSettings, Optimisation
from mansu_core.revoke.trace import Trace
from mansu_core.revoke.tuning import make_tunable, new_adapter
from mansu_core.rows import Row
from mansu_core.settings import RelearnSettings, Scoring

POINTS = 2


def halves(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """The rows that are taught again, and those that are watched. The same for every seed and method."""
    shuffled = random.Random(0).sample(rows, len(rows))
    return shuffled[: len(rows) // 2], shuffled[len(rows) // 2 :]


def relearn(
    model: Model,
    codec: Codec,
    lessons: Mapping[str, Sequence[Row]],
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
        turns = Endless(range(len(rows)), random.Random(0))
        batches = [list(islice(turns, min(settings.batch_size, len(rows)))) for _ in range(settings.steps)]
        tables.append(before.assign(probe=probe, step=0))

        def watch(step: int) -> None:
            if step in points:
                tables.append(rank_items(model, codec, watched).assign(probe=probe, step=step))

        tunable.assign(start)
        descend(
            list(tunable.parameters.values()),
            lambda batch: mean_nll(model, [answer_span(codec, rows[n], scoring) for n in batch]),
            Trace(optimiser=optimiser, seed=0, batches=batches),
            watch,
        )

    for probe, rows in lessons.items():
        run(probe, rows)
    return pd.concat(tables, ignore_index=True)
