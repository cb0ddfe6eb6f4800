"""Which checkpoint to keep and which learning rate to try next, from validation metrics alone."""

import math
from collections.abc import Mapping

import pandas as pd

from mansu_core.evaluation.settings import Limits

#: For a topic, the range of the rise in perplexity that ends the search, as shares of its limit. Below it, forgetting
#: is given up for nothing. Above it, other text than the model's own could take the rise over the limit.
LEAST_RISE, MOST_RISE = 0.02, 0.5


def _worst(validation: pd.DataFrame, lowest: bool) -> pd.DataFrame:
    miss = validation["forget"] if lowest else (validation["forget"] - validation["chance"]).abs()
    return validation.assign(miss=miss).groupby("step")[["miss", "drop", "noise"]].max()


def _good(worst: pd.DataFrame, drop_limit: float, lowest: bool) -> pd.DataFrame:
    """Of those within the limit or, if there is none, those that did least harm: the ones that forgot best."""
    allowed = worst[worst["drop"] <= max(drop_limit + 1e-9, worst["drop"].min())]
    return allowed[allowed["miss"] <= allowed["miss"].min() + (0 if lowest else allowed["noise"])]


def select(validation: pd.DataFrame, drop_limit: float, lowest: bool) -> int:
    """The paper keeps the `lowest` forget score. Every other method keeps the score nearest chance in its
    worst precision, and among those within sampling noise of it, the one trained longest."""
    return int(_good(_worst(validation, lowest), drop_limit, lowest).index.max())


def best_rate(tried: Mapping[float, pd.DataFrame], drop_limit: float, lowest: bool) -> float:
    """By the same rule, among each rate's selected checkpoint. Within noise, the one that did least harm."""
    kept = {rate: _worst(table, lowest).loc[select(table, drop_limit, lowest)] for rate, table in tried.items()}
    return float(_good(pd.DataFrame(kept).T, drop_limit, lowest).sort_values(["drop", "miss"]).index[0])


def settled(validation: pd.DataFrame, drop_limit: float) -> bool:
    """Whether a checkpoint is within the limit and within two standard errors of chance, which no rate could better."""
    worst = _worst(validation, lowest=False)
    return bool(((worst["miss"] <= 2 * worst["noise"]) & (worst["drop"] <= drop_limit + 1e-9)).any())


def next_rate(tried: Mapping[float, pd.DataFrame], drop_limit: float, factor: float) -> float:
    """Up by `factor` while training ends with something still remembered and little harm done, otherwise down.
    Once there is a rate on each side, halfway between them."""

    def too_weak(validation: pd.DataFrame) -> bool:
        last = validation[validation["step"] == validation["step"].max()]
        return bool((last["forget"] - last["chance"] > last["noise"]).any() and last["drop"].max() <= drop_limit + 1e-9)

    strong = min((rate for rate, table in tried.items() if not too_weak(table)), default=math.inf)
    weak = max((rate for rate in tried if rate < strong), default=0.0)
    rate = weak * factor if strong == math.inf else math.sqrt(weak * strong) if weak else strong / factor
    return float(f"{rate:.3g}")


def search_hold(validation: pd.DataFrame, limits: Limits) -> tuple[int, float | None]:
    """Of a topic's tries so far, the one to keep, and the retain weight to try next, if any.

    No test question may be asked, so it keeps the lowest weight that is within the limits, or else the highest.
    """
    worst = validation.groupby("step", as_index=False)[["hold", "drop", "perplexity_rise"]].max().sort_values("hold")
    rise = worst["perplexity_rise"] / max(limits.perplexity_rise, 1e-9)
    harmless = (worst["drop"] <= limits.accuracy_drop + 1e-9) & (rise <= MOST_RISE)
    if not harmless.any():
        return int(worst["step"].iloc[-1]), 2 * float(worst["hold"].iloc[-1])
    too_gentle = harmless.all() and rise.iloc[0] < LEAST_RISE
    return int(worst["step"][harmless].iloc[0]), float(worst["hold"].iloc[0]) / 2 if too_gentle else None
