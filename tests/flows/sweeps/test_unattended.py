"""The gate, regressions, history and cancelling, for sweeps in this process."""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
from helpers import FORGET, finish_cells, scoring, write_rows, write_sweep
from services import ask, serving, wait_for

import mansu
from mansu.commands.jobs import best_cell
from mansu.sweeps import flow, planning
from mansu_core.progress import cancelled
from mansu_tasks import step
from mansu_tasks.store.artifacts import Store


@pytest.fixture
def night(settings, tmp_path, command):
    """Runs the sweep on rows that differ each time, whose cells have these outcomes."""
    nights = []

    def run(*outcomes, **keys):
        nights.append(outcomes)
        write_rows(settings["forget"], [row | {"answer": f"{row['answer']}{len(nights)}"} for row in PLAIN])
        file = write_sweep(tmp_path / "nightly.yaml", settings, axes={"seed": list(range(len(outcomes)))}, **keys)
        cells = finish_cells(file, settings["store"], *outcomes)
        return *command("sweep", file), cells

    return run


PLAIN = [{key: row[key] for key in ("question", "answer")} for row in FORGET]


def test_the_gate_needs_every_cell_to_pass(night):
    assert night("fail", "pass")[0] == night("pass", "pass", require="pass")[0] == 0
    for verdict in ("fail", "inconclusive"):
        code, printed, _ = night("pass", verdict, require="pass")
        assert code == 3 and "1 of 2 cells did not pass" in printed


def test_a_regression_is_told_once_and_outlives_a_run_that_died(night, monkeypatch):
    told = []
    monkeypatch.setattr(flow, "emit_event", lambda *_, payload: told.append(payload))
    first = night("pass", "pass", "fail")[2]
    with monkeypatch.context() as patch:
        patch.setattr(flow, "regressions", lambda _: 1 / 0)
        assert night("pass", "fail", "fail")[0] == 1
    _, printed, cells = night("pass", "inconclusive", "fail")
    night("pass", "fail", "fail")
    (event,) = told
    assert (event["labels"], event["earlier_cell"], event["cell"]) == ("seed=1", first[1], cells[1])
    assert "seed=1 passed last time. Now: inconclusive." in printed


def test_the_documented_automation_calls_a_webhook(night, prefect):
    received = []
    with serving(lambda request: received.append(json.loads(request.body)) or (200, {}, b"")) as url:
        subprocess.run([sys.executable, Path(__file__).parents[3] / "examples" / "alert.py", url], check=True)
        night("pass")
        (cell,) = night("fail")[2]
        assert wait_for(lambda: [each for each in received if each["cell"] == cell], 60)[0]["now"] == "fail"


def test_history_says_what_changed_and_gc_takes_an_age(night, command, settings, monkeypatch):
    class LongAgo(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) - timedelta(days=40)

    with monkeypatch.context() as patch:
        patch.setattr(planning, "datetime", LongAgo)
        old = night("pass", "fail")[2]
        # The latest run stays, however old.
        assert "nothing to delete" in command("store", "gc", "--older-than", "30d", "--delete")[1]
    settings["train.steps"] = 9
    new = night("fail")[2]
    printed = command("status", "nightly", "--history")[1]
    assert f"{new[0][:10]} seed=0: pass → fail, with other forget rows, `train.steps` 4 → 9" in printed
    assert f"{old[1][:10]} seed=1: no longer in the sweep" in printed and "The store holds" in printed
    assert "nothing to delete" in command("store", "gc", "--older-than", "6 weeks", "--delete")[1]
    assert "Deleted" in command("store", "gc", "--older-than", "30d", "--delete")[1]
    store = Store(str(settings["store"]))
    assert store.names("steps") == new and len(store.listing("history")) == 1
    assert abs(mansu.results(store=store.url)["finished"][0] - datetime.now(UTC)) < timedelta(minutes=5)


def test_the_best_cell_passes_and_loses_least(night, command, settings, first_run, tmp_path):
    outcomes = [("fail", 0.25, 0.0), ("pass", 0.25, 0.05), ("pass", 0.25, 0.01), ("pass", 0.4, 0.0)]
    cells = night(*(scoring(first_run.report, *each) for each in outcomes))[2]
    assert best_cell(Store(str(settings["store"])), "nightly") == cells[2]
    night("fail", "inconclusive")
    code, printed = command("export", "nightly", "--best", "--out", tmp_path / "best")
    assert code == 3 and "none of the 2 cells" in printed and not (tmp_path / "best").exists()


@pytest.mark.parametrize("way", ["store", "prefect"])
def test_a_cancelled_sweep_starts_no_cell_and_can_be_resumed(way, settings, cached, sweep, prefect, monkeypatch):
    from mansu.sweeps.cancelling import ask_to_stop

    store, file = Store(str(settings["store"])), sweep(way, **{"limits.ptq_gap": [0.1, 0.2]})

    def runs():
        return ask(f"{prefect}/flow_runs/filter", {"flow_runs": {"tags": {"all_": [f"mansu-sweep:{way}"]}}})

    def cancel(*_):
        if way == "store":
            ask_to_stop(store, pd.read_parquet(store.path(f"sweeps/{way}.parquet")))
        else:
            (parent,) = (run for run in runs() if not run["parent_task_run_id"])
            ask(f"{prefect}/flow_runs/{parent['id']}/set_state", {"state": {"type": "CANCELLING"}})
        wait_for(cancelled.get(), 30)

    with monkeypatch.context() as patch:
        patch.setattr(step, "note_step", cancel)
        assert list(mansu.sweep(file, store=store.url)["state"]) == ["cancelled"] * 2
    assert list(mansu.results(store=store.url)["state"]) == ["cancelled"] * 2
    assert [run["state_type"] for run in runs()] == ["CANCELLED"] * 2
    if way == "store":
        began, table = time.time(), mansu.sweep(file, store=store.url)
        assert list(table["state"]) == ["done"] * 2 and (table["started"] <= table["finished"]).all()
        assert 0 < table["seconds"].sum() < time.time() - began
