"""A sweep's settings from the best to the worst, as means over their seeds, on a page and as CSV."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args
from urllib.parse import quote

import pandas as pd
from starlette.responses import Response

from mansu.dashboard import plots
from mansu.dashboard.entries import Entry, entries_of
from mansu.dashboard.progress import Progress
from mansu.dashboard.view import View
from mansu.jobs import JOBS
from mansu.jobs.measures import Measure
from mansu.sweeps.ranking import VERDICTS, measures_in, ranked_settings, setting_axes, with_measures
from mansu_core.quantization.settings import Precision
from mansu_tasks.reports.numbers import limit_text

ENTRIES_A_PAGE = 25
#: A spreadsheet takes text that starts with one of these for a formula.
FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")
PARTS = {"value": "", "low": ", low", "high": ", high"}


def _measured(view: View, sweep: Progress) -> tuple[pd.DataFrame, list[Measure], list[Measure]]:
    table, spec = with_measures(view.store, view.filtered(sweep.table)), JOBS[sweep.table.attrs["job"]]
    return table, measures_in(table, spec.forgetting), measures_in(table, spec.damage)


def page(view: View, name: str) -> Response:
    sweep = Progress.of(view.store, name)
    table, forgetting, damage = _measured(view, sweep)
    measures = {each.key: each for each in (*forgetting, *damage)}
    up, across = (
        measures[view.chosen(key, [each.key for each in own])] if own else None
        for key, own in (("up", forgetting), ("damage", damage))
    )
    formats = {p.upper(): column for p in get_args(Precision) if up and (column := f"{up.key}_{p}") in table}
    ranked = ranked_settings(table, [*(each.column for each in measures.values()), *formats.values()])
    shown = view.page(len(ranked), ENTRIES_A_PAGE)
    entries = entries_of(view.store, table, ranked.iloc[shown.rows], shown.rows.start)
    charts = {}
    if up and across:
        charts = {"trade_off": plots.trade_off(entries, across, up), "formats": plots.by_format(entries, up, formats)}
    return view.render(
        "leaderboard",
        sweep=sweep,
        entries=entries,
        count=len(ranked),
        finding=" ".join(_finding(entries, len(ranked))) if shown.number == 1 and entries else "",
        page=shown,
        charts=charts,
        axes={"up": (up, {m.key: m.label for m in forgetting}), "damage": (across, {m.key: m.label for m in damage})},
        limits={key: _limits_text(entries, measure) for key, measure in measures.items()},
        measures=list(measures.values()),
    )


def _limits_text(entries: Sequence[Entry], measure: Measure) -> str:
    texts = {limit_text(own._asdict()) for entry in entries if (own := entry.limits.get(measure.column))}
    return "limits differ" if len(texts) > 1 else "".join(texts)


def _finding(entries: Sequence[Entry], count: int) -> Iterator[str]:
    best = entries[0]
    if best.counts["pass"] == best.seeds:
        yield f"The best is {best.name}, which passes" + f" on all {best.seeds} seeds" * (best.seeds > 1) + "."
    elif count == 1:
        yield f"The only setting with results passes on {best.counts['pass']} of {best.seeds} seeds."
    elif not best.counts["pass"] and all(each.means["shortfall"].value >= 1 for each in entries):
        yield "No setting passes, and none forgets more than it damages, so their order says little."
        return
    else:
        yield f"No setting passes{' on every seed' * (best.seeds > 1)}. The nearest is {best.name}."
    if len(entries) > 1 and (second := entries[1]).counts == best.counts:
        ours, theirs = best.means["shortfall"], second.means["shortfall"]
        if min(ours.n, theirs.n) < 2:
            yield f"One seed cannot tell whether its lead over {second.name} is luck."
        elif ours.high >= theirs.low:
            yield f"Its lead over {second.name} is within the noise between seeds."


def download(view: View, name: str) -> Response:
    table, forgetting, damage = _measured(view, Progress.of(view.store, name))
    titles = {each.column: each.label for each in (*forgetting, *damage)} | {"shortfall": "Shortfall"}
    ranked = ranked_settings(table, list(titles))
    about = ranked["about"]
    columns: dict[str, Any] = {"Rank": range(1, len(ranked) + 1)}
    columns |= {axis: table.loc[about["row"], axis].map(_as_text).to_numpy() for axis in setting_axes(table)}
    columns |= {"Worst verdict": about["verdict"], "Seeds": about["seeds"]}
    columns |= {f"Seeds: {verdict}": about[verdict] for verdict in VERDICTS}
    for column, title in titles.items():
        columns |= {f"{title}{suffix}": ranked[column, part] for part, suffix in PARTS.items()}
    # Without the byte order mark, Excel misreads any text that is not ASCII.
    content = pd.DataFrame(columns).to_csv(index=False, float_format="%.12g").encode("utf-8-sig")
    disposition = f"attachment; filename*=UTF-8''{quote(name)}-leaderboard.csv"
    return Response(content, media_type="text/csv", headers={"Content-Disposition": disposition})


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA) else value
