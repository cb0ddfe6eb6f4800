"""Which of a sweep's settings is best: the order of the leaderboard, and of `mansu export --best`."""

import math
from collections.abc import Sequence

import pandas as pd

from mansu.jobs import JOBS
from mansu.jobs.measures import Measure
from mansu.jobs.spec import Report
from mansu_core.errors import MansuError
from mansu_core.evaluation.statistics import mean_of_runs
from mansu_tasks.store.artifacts import Artifact, Store
from mansu_tasks.store.filesystem import StoreError, for_each

#: From the best to the worst. A cell that is `outdated` passed under release 0.1.0, whose verdict was too weak.
VERDICTS = ("pass", "inconclusive", "outdated", "fail")


def stored_report(store: Store, key: str) -> Report | None:
    """None if it is missing or damaged."""
    if not (manifest := store.manifest(key)):
        return None
    try:
        return dict(store.read_json(Artifact.of(manifest), "report.json"))
    except StoreError:
        raise
    except (MansuError, KeyError):
        return None


def with_measures(store: Store, table: pd.DataFrame) -> pd.DataFrame:
    """A cell that an earlier release finished has no measures in its line, so they are read from its report."""
    table = table if "shortfall" in table else table.assign(shortfall=math.nan)
    lacking = table["cell"][(table["state"] == "done") & table["shortfall"].isna()]
    spec, reports = JOBS[table.attrs["job"]], for_each(lambda cell: stored_report(store, cell), lacking)
    found = {row: spec.figures(report) for row, cell in lacking.items() if (report := reports[cell])}
    if not found:
        return table
    filled = table.combine_first(pd.DataFrame.from_dict(found, orient="index"))
    filled.attrs = table.attrs
    return filled


def measures_in(table: pd.DataFrame, measures: Sequence[Measure]) -> list[Measure]:
    return [each for each in measures if each.column in table and table[each.column].notna().any()]


def outcomes(table: pd.DataFrame) -> "pd.Series[str]":
    """Each cell's verdict or, if it has none yet, its state."""
    found = table["verdict"].where(table["state"] == "done").fillna(table["state"]).astype(str)
    judged = table["facts_leaking"].notna() if "facts_leaking" in table else False
    return found.where((found != "pass") | judged, "outdated")


def without_old_passes(table: pd.DataFrame) -> pd.DataFrame:
    """As `mansu export` takes them, which is as inconclusive."""
    return table.assign(verdict=table["verdict"].mask(outcomes(table) == "outdated", "inconclusive"))


def setting_axes(table: pd.DataFrame) -> list[str]:
    return [axis for axis in table.attrs["axes"] if axis != "seed"]


def labels(table: pd.DataFrame, axes: Sequence[str]) -> "pd.Series[str]":
    """Such as `method npo, train.steps 50`."""
    rows = table[list(axes)].astype(str).to_numpy()
    names = [", ".join(f"{axis} {value}" for axis, value in zip(axes, row, strict=True)) for row in rows]
    return pd.Series(names, table.index, str)


def ranked_settings(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """A row for each setting that has a finished cell, the best first.

    They are ranked by their worst verdict, then by the share of their seeds that pass, and then by mean `shortfall`.
    The columns have two levels: ("about", …) has the setting's `row` of the table, its `verdict`, and counts of its
    seeds, and each of `columns` has the `value`, `low`, `high` and `n` of its mean.
    """
    name, outcome = labels(table, setting_axes(table)), outcomes(table)
    # Equal cells count once, since they are one run.
    once = ~pd.concat([name, table["cell"]], axis=1).duplicated()
    done = once & outcome.isin(VERDICTS)
    about = pd.DataFrame({each: (outcome == each) & once for each in VERDICTS} | {"seeds": once}).groupby(name).sum()
    about["verdict"] = outcome[done].map({each: n for n, each in enumerate(VERDICTS)}).groupby(name[done]).max()
    about["row"] = table.index.to_series()[done].groupby(name[done]).first()
    about = about.dropna().astype(int).assign(missing=lambda each: 1 - each["pass"] / each["seeds"])
    means = {each: mean_of_runs(table[each][done].groupby(name[done])) for each in ("shortfall", *columns)}
    order = [("about", "verdict"), ("about", "missing"), ("shortfall", "value"), ("about", "row")]
    ranked = pd.concat({"about": about, **means}, axis=1).sort_values(order)  # type: ignore[arg-type]
    ranked["about", "verdict"] = [VERDICTS[each] for each in ranked["about", "verdict"]]
    return ranked
