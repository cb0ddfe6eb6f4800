import json
import shlex
import socket
from datetime import UTC, datetime, timedelta

import pytest
from browsing import browser_of, every_page, links_of, text_of
from helpers import FORGET, finish_cells, scoring, write_rows

import mansu
from mansu.cli import main
from mansu.dashboard.progress import Progress
from mansu.sweeps.planning import plan_sweep
from mansu_tasks import step
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.leases import pulse
from mansu_tasks.store.runs import cell_record
from mansu_tasks.store.sweep_tables import heartbeat_place, save_table, with_lines


def ago(seconds):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat()


def shown(settings, url="/"):
    return text_of(browser_of(settings["store"]).get(url).text)


@pytest.fixture
def started(settings, sweep):
    """A sweep of six cells, of which the first passed in 600 s and the second failed its verdict in 1,800 s."""
    store, planned = Store(str(settings["store"])).initialise(), plan_sweep(sweep(seed=list(range(6))), None)
    cells, done = list(planned.cells), {"state": "done", "facts_leaking": 0, "shortfall": 0}
    lines = [done | {"verdict": "pass", "seconds": 600}, done | {"verdict": "fail", "seconds": 1800}]
    save_table(store, with_lines(planned.table, dict(zip(cells, lines, strict=False))))

    def record(number, **fields):
        store.write(cell_record(cells[number]), json.dumps({"started": ago(0), **pulse(), **fields}).encode())

    return store, cells, record


def test_a_new_store_is_waited_for_and_not_made(settings):
    assert f"mansu sweep sweep.yaml --store {settings['store']}" in shown(settings)
    assert not settings["store"].exists()
    assert "is not a store" in shown({"store": settings["forget"].parent})


def test_only_this_machines_names_are_answered(settings, command):
    assert browser_of(settings["store"]).get("/", headers={"Host": "rebound.example"}).status_code == 400
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, printed = command("dashboard", "--port", taken.getsockname()[1])
    assert code == 2 and "Choose another --port" in printed


def test_a_sweep_is_running_only_while_something_has_a_heartbeat(started, settings):
    store, _, record = started
    assert "grid stopped" in shown(settings) and "mansu sweep" in shown(settings)
    workers = {"gpu-0": ago(5), "gpu-1": ago(9), "gpu-2": ago(500)}
    store.write(heartbeat_place("grid"), json.dumps({"workers": workers, **pulse()}).encode())
    record(2, state="running", worker="gpu-0", current={"name": "train"}, started=ago(300))
    page = shown(settings)
    assert "grid running" in page and "1 pass" in page and "1 fail" in page and "mansu sweep" not in page
    assert "grid: seed 2, at train" in page and page.count("silent") == 1 and "gpu-2" in page
    # Three cells wait at 1,200 s each, and the running one has 900 s left.
    assert Progress.of(store, "grid").seconds_left == pytest.approx(4500, abs=30)
    record(3, state="running", started=ago(300))
    assert Progress.of(store, "grid").seconds_left == pytest.approx(2100, abs=30)
    store.write(heartbeat_place("grid"), json.dumps(pulse() | {"heartbeat": ago(999)}).encode())
    for number in (2, 3):
        record(number, state="running", heartbeat=ago(999))
    assert "grid stopped" in shown(settings) and "2 crashed" in shown(settings)


def test_failures_are_grouped_by_cause_and_stay_text(started, settings):
    store, cells, record = started
    record(2, state="failed", reason="<img src=x> It ran out of memory.", link="javascript:alert(1)")
    for number in (3, 4):
        record(number, state="failed", reason=f"The loss is not finite at step {number}.", current={"name": "train"})
    causes = Progress.of(store, "grid").causes
    assert [[cell for cell, _ in cause.cells] for cause in causes] == [cells[3:5], cells[2:3]]
    pages = every_page(settings["store"])
    assert "2 cells did not finish, at train" in text_of(pages["/"])
    assert "<img src=x> It ran out" in text_of(pages[f"/runs/{cells[2]}?sweep=grid"])
    assert not any("<img" in page or "javascript:" in page for page in pages.values())
    assert f'class="tile fail" href="/runs/{cells[1]}' in pages["/sweeps/grid"]
    assert f'class="tile failed" href="/runs/{cells[2]}' in pages["/sweeps/grid"]


def test_damage_gets_a_message_in_its_place(started, settings):
    store, cells, _ = started
    for name in ("sweeps/other.parquet", cell_record(cells[2]), f"runs/{'a' * 32}.json"):
        store.write(name, b"{ cut short")
    page = shown(settings)
    assert "sweep other is damaged" in page and "2 of 6 cells" in page and "record in the store is damaged" in page
    assert "record in the store is damaged" in shown(settings, "/runs")
    assert "missing from the store, or damaged" in shown(settings, f"/runs/{cells[0]}?sweep=grid")
    store.write(cell_record(cells[2]), b'{"state": "failed", "current": 5}')
    assert "grid: A record in the store could not be read" in shown(settings)
    for url in ("/sweeps/nope", "/runs/nope", "/compare?a=../store&b=", f"/runs/{cells[0]}/report"):
        assert browser_of(store.url).get(url).status_code == 404


def test_the_commands_that_it_shows_resume_a_run_and_a_sweep(settings, cached, sweep, command, monkeypatch, tmp_path):
    def run_what_is_shown(url, flag):
        (line,) = (each for each in browser_of(settings["store"]).get(url).text.splitlines() if f" {flag} " in each)
        words = shlex.split(text_of(line[line.index('<pre class="command">') :]))
        monkeypatch.chdir("/")
        monkeypatch.chdir(words[1] if words[0] == "cd" else tmp_path)
        return main(words[words.index("mansu") + 1 :])

    monkeypatch.chdir(tmp_path)
    sets = [f"--set={key}={value}" for key, value in settings.items() if key != "store"]
    with monkeypatch.context() as patch:
        patch.setattr(step, "note_step", lambda *_: 1 / 0)
        assert command("unlearn", *sets)[0] == command("sweep", sweep(seed=[0]).name)[0] == 1
    (link,) = (each for each in links_of(browser_of(settings["store"]).get("/runs").text) if "/runs/" in each)
    assert run_what_is_shown(link, "unlearn") == cached.exit_code
    assert run_what_is_shown("/", "--store") == 0 and "grid finished" in shown(settings)
    assert not (settings["store"] / heartbeat_place("grid")).exists()
    (cell,) = mansu.results(store=settings["store"])["cell"]
    assert "A sweep writes no model folder" in shown(settings, f"/runs/{cell}/report")
    assert run_what_is_shown(f"/runs/{cell}", "--out") == cached.exit_code
    assert (tmp_path / "out" / cell[:10] / "model" / "config.json").is_file()


def test_a_single_run_shows_its_step_and_the_time_that_an_earlier_one_took_from_there(settings):
    store = Store(str(settings["store"])).initialise()
    steps = [{"name": name, "seconds": 600, "cached": False} for name in ("survey", "train", "report")]
    record = {"job": "unlearn", "config": {"model": "m"}, "started": ago(900), **pulse()}
    running = {"state": "running", "steps": steps[:1], "current": {"name": "train", "started": ago(300)}}
    for run, own in (("a", running), ("b", {"state": "done", "verdict": "fail", "steps": steps})):
        store.write(f"runs/{run * 32}.json", json.dumps(record | own).encode())
    assert "Steps done: 1, at train. About 15 min left." in shown(settings, "/runs")
    assert "survey 10 min train 5 min ▸ running" in shown(settings, f"/runs/{'a' * 32}")


def test_a_regression_is_marked_and_compared_with_its_pass(settings, first_run, sweep):
    nights = []
    for night, second in enumerate([scoring(first_run.report, "pass"), scoring(first_run.report, "fail", lost=0.3)]):
        write_rows(settings["forget"], FORGET[night:])
        file = sweep(method=["npo", "ga"])
        nights.append(finish_cells(file, settings["store"], scoring(first_run.report, "pass"), second))
        mansu.sweep(file, store=settings["store"])
    browser = browser_of(settings["store"])
    overview = browser.get("/").text
    assert "1 regression" in text_of(overview) and "/sweeps/grid/trend" in links_of(overview)
    assert browser.get("/sweeps/grid/trend").text.count(">regression</text>") == 2
    assert "method=ga: pass → fail, with other forget rows" in shown(settings, "/sweeps/grid/history")
    assert "regression</text>" not in browser.get("/sweeps/grid/trend?where.method=npo").text
    assert (link := f"/compare?a={nights[0][1]}&b={nights[1][1]}") in links_of(overview)
    assert "≠ Retain accuracy drop NF4 ✓ pass 0.000 ✗ fail 0.300" in shown(settings, link)
