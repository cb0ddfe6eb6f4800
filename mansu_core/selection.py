"""Flooring the training candidates, and choosing one on validation items."""

import math
from collections.abc import Mapping, Sequence

import pandas as pd
from torch import Tensor

from mansu_core.edits import Change, edited
from mansu_core.evaluation import rank_items
from mansu_core.floors import paper_floor
from mansu_core.items import Item
from mansu_core.metrics import chance, column
from mansu_core.model import Model
from mansu_core.progress import track
from mansu_core.prompts import Codec
from mansu_core.quantization import as_deployed, deploy

Edit = dict[str, Change]


def dense_edit(stored: Mapping[str, Tensor], update: Edit, floor: str | None) -> Edit:
    """W + Δ in the stored dtype, after one of the paper's floors or none."""
    edit = {}
    for name, weight in stored.items():
        delta = update[name].values.to(weight.device)
        edit[name] = Change((weight + (paper_floor(weight, delta, floor) if floor else delta)).to(weight.dtype))
    return edit


def validate(
    model: Model,
    codec: Codec,
    items: Sequence[Item],
    stored: Mapping[str, Tensor],
    edits: Mapping[int, Edit],
    precision: str,
) -> pd.DataFrame:
    """Each candidate's forget accuracy, and its worst loss of accuracy on the other sets. Overwrites `model`."""
    deploy(model, precision)
    kept = [item for item in items if item.set != "forget"]
    before = rank_items(model, codec, kept).groupby("set")["correct"].mean()
    lines = []
    for step in track(list(edits), f"validating in {precision}"):
        circuit = {name: as_deployed(w, precision, model.head.dtype) for name, w in edited(stored, edits[step]).items()}
        with model.using(circuit):
            table = rank_items(model, codec, items)
        forget, guess = column(table, "forget", "correct"), chance(table)
        lines.append(
            {
                "step": step,
                "precision": precision,
                "forget": forget.mean(),
                "chance": guess,
                "noise": math.sqrt(guess * (1 - guess) / len(forget)),
                "drop": (before - table.groupby("set")["correct"].mean()).max(),
            }
        )
    return pd.DataFrame(lines)


def select(validation: pd.DataFrame, drop_limit: float, lowest: bool) -> int:
    """The step to keep, from those within the limit or, if there is none, those that did least harm.

    The paper keeps the `lowest` forget accuracy. Ours keeps the accuracy nearest chance in its worst
    precision, and among those within sampling noise of it, the one trained longest.
    """
    miss = validation["forget"] if lowest else (validation["forget"] - validation["chance"]).abs()
    worst = validation.assign(miss=miss).groupby("step")[["miss", "drop", "noise"]].max()
    allowed = worst[worst["drop"] <= max(drop_limit, worst["drop"].min())]
    good = allowed["miss"] <= allowed["miss"].min() + (0 if lowest else allowed["noise"])
    return int(allowed[good].index.max())
