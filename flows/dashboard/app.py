"""The page that `mansu dashboard` gives to Streamlit. It only reads the store.

Streamlit's text calls and labels render Markdown, so names and reasons go only into calls that take plain text.
"""

import sys
from typing import get_args

import pandas as pd
import streamlit as st
from markupsafe import Markup

from mansu.dashboard import views
from mansu.jobs import JOBS
from mansu_core.errors import MansuError
from mansu_core.quantization.settings import Precision
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.sweep_tables import STATES, load_tables, metric_columns, sweep_names

REFRESH_SECONDS = 5


def draw(svg: Markup) -> None:
    # One line inside a div is an HTML block, in which Markdown has no effect.
    line = " ".join(svg.split())
    st.markdown(f'<div style="max-height: 560px; overflow: auto">{line}</div>', unsafe_allow_html=True)


def filtered(table: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    names, shown = ["state", *axes], table
    for number, (name, place) in enumerate(zip(names, st.columns(min(len(names), 6)) * len(names), strict=False)):
        options = STATES if name == "state" else list(dict.fromkeys(table[name].astype(str)))
        key = f"filter {table.attrs['name']} {number}"
        if chosen := place.multiselect(f"`{name}`", options, placeholder="all", key=key):
            shown = shown[shown[name].astype(str).isin(chosen)]
    return shown


def show_grid(table: pd.DataFrame, axes: list[str], metrics: list[str]) -> None:
    left, right = st.columns([1, 3])
    colour = left.selectbox("Colour by", ["state", "verdict", *metrics], key="colour")
    across = left.selectbox("Across", axes, index=axes.index("seed") if "seed" in axes else max(0, len(axes) - 1))
    with right:
        draw(views.grid(table, axes, across, colour))


def show_plots(table: pd.DataFrame, axes: list[str]) -> None:
    controls, *places = st.columns([2, 3, 3])
    by = controls.selectbox("Group by", axes)
    forms = [each for each in get_args(Precision)[1:] if any(column.endswith(f"_{each}") for column in table.columns)]
    precision = controls.radio("4-bit form", forms or ["nf4"], format_func=str.upper, horizontal=True)
    for place, (title, (x, y)) in zip(places, JOBS[table.attrs["job"]].plots.items(), strict=True):
        with place:
            st.markdown(f"**{title}**")
            svg = views.scatter(table, axes, by, x, y.format(precision=precision), diagonal="{" in y)
            if svg:
                draw(svg)
            else:
                st.caption("No finished cell has these metrics.")


def show_seeds(table: pd.DataFrame, axes: list[str], metrics: list[str]) -> None:
    st.subheader("Over seeds")
    left, right = st.columns([1, 3])
    metric = left.selectbox("Metric", metrics, key="metric")
    left.caption("Each end is a one-sided 90% Student bound on the mean. One seed gives none.")
    right.dataframe(
        views.over_seeds(table, axes, metric).round(dict.fromkeys(("mean", "low", "high"), 3)), hide_index=True
    )


def show_cell(store: Store, table: pd.DataFrame, axes: list[str]) -> None:
    st.subheader("One cell")
    names = dict(zip(table["cell"], views.labels(table, axes), strict=True))
    cell = st.selectbox("Cell", list(names), None, lambda cell: f"{cell[:10]} {names[cell]}", key="cell")
    if not cell:
        return
    line = table[table["cell"] == cell].iloc[0].dropna()
    st.text(line["state"] + (f" at {line['step']}" if "step" in line else ""))
    if "reason" in line:
        st.code(line["reason"], language=None, wrap_lines=True)
    if line.get("link", "").startswith(("http://", "https://")):
        st.link_button("Its Prefect run", line["link"])
    if line["state"] == "done":
        if result := store.find(cell):
            st.iframe(store.read(result, "report.html").decode(), height=900)
        else:
            st.error("Its result is damaged. Run the sweep again.")


@st.fragment(run_every=REFRESH_SECONDS)
def show(store: Store) -> None:
    try:
        names = sweep_names(store)
        if not names:
            st.info("The store has no sweep yet. Start one with `mansu sweep`.")
            return
        left, right = st.columns([1, 3], vertical_alignment="bottom")
        (table,) = load_tables(store, left.selectbox("Sweep", names, key="sweep")).values()
        axes, metrics = table.attrs["axes"], metric_columns(table, JOBS[table.attrs["job"]].headlines)
        for state, place in zip(STATES, right.columns(len(STATES)), strict=True):
            place.metric(state, int((table["state"] == state).sum()))
        if (table := filtered(table, axes)).empty:
            st.info("No cell matches the filters.")
            return
        show_grid(table, axes, metrics)
        if metrics:
            show_plots(table, axes)
            show_seeds(table, axes, metrics)
        show_cell(store, table, axes)
    except MansuError as error:
        st.code(str(error), language=None, wrap_lines=True)


st.set_page_config(page_title="mansu", layout="wide")
st.title("mansu")
show(Store(sys.argv[1], patient=False))
