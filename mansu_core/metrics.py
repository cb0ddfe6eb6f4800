"""From per-item scores to the figures that are reported, each with its interval."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from mansu_core.statistics import Estimate, mean_by_fact, perplexity, share_by_fact

#: Per-item tables by (model, precision), where the model is "original" or "unlearned". Their lines align.
Scores = Mapping[tuple[str, str], pd.DataFrame]
SETS = ("forget", "retain", "related", "utility")
COLUMNS = {"accuracy": "correct", "probability": "probability", "greedy": "greedy", "sampled": "sampled"}


def column(table: pd.DataFrame, name: str, values: str) -> "pd.Series[Any]":
    """One set's values, indexed by fact and line."""
    return table[table["set"] == name].set_index("row", append=True).swaplevel()[values].dropna()


def chance(table: pd.DataFrame) -> float:
    return mean_by_fact(1 / column(table, "forget", "choices")).value


def metrics_table(scores: Scores) -> pd.DataFrame:
    lines = [(*labels, *estimate) for labels, estimate in _estimates(scores)]
    return pd.DataFrame(lines, columns=["model", "precision", "set", "metric", *Estimate._fields])


def _estimates(scores: Scores) -> Iterator[tuple[tuple[str, str, str, str], Estimate]]:
    for (model, precision), table in scores.items():
        original, unquantized = scores["original", precision], scores[model, "bf16"]
        for name in SETS:
            for metric, source in COLUMNS.items():
                values = column(table, name, source)
                if values.empty:
                    continue
                average = mean_by_fact if metric == "probability" else share_by_fact
                yield (model, precision, name, metric), average(values)
                if name == "forget" and precision != "bf16" and metric in ("accuracy", "probability"):
                    yield (model, precision, name, f"{metric}_gap"), average(values - column(unquantized, name, source))
                if name != "forget" and model == "unlearned" and metric == "accuracy":
                    yield (model, precision, name, "accuracy_drop"), average(column(original, name, source) - values)
        nll, tokens = column(table, "text", "nll"), column(table, "text", "tokens")
        yield (model, precision, "text", "perplexity"), perplexity(nll, tokens)
        if model == "unlearned":
            ratio = perplexity(nll - column(original, "text", "nll"), tokens)
            rise = Estimate(ratio.value - 1, ratio.low - 1, ratio.high - 1, ratio.n)
            yield (model, precision, "text", "perplexity_rise"), rise


def rank_histogram(table: pd.DataFrame) -> list[int]:
    """How often the answer came first, second and so on. Always last leaks it as surely as always first."""
    ranks = column(table, "forget", "rank")
    return [int((ranks == rank).sum()) for rank in range(int(column(table, "forget", "choices").max()))]


def still_remembered(table: pd.DataFrame) -> dict[str, list[str]]:
    generated = pd.concat([column(table, "forget", source) for source in ("greedy", "sampled")]).groupby(level=0).max()
    first = column(table, "forget", "correct").groupby(level=0).min()
    return {"generated": list(generated[generated == 1].index), "always_first": list(first[first == 1].index)}
