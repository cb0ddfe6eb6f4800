"""Sweeps on a work pool of two workers that share only the store and the Prefect API."""

import json
import re
import signal
from collections import Counter
from contextlib import ExitStack, chdir

import customers
import pandas as pd
import psutil
import pytest
from helpers import FORGET, finish_cells, write_rows, write_sweep
from services import S3Server, Worker, ask, wait_for

import mansu
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.sweep_tables import metric_columns


@pytest.fixture
def pool(tmp_path):
    return tmp_path.name.replace("_", "-")


@pytest.fixture
def start_worker(tmp_path_factory, environment, prefect):
    with ExitStack() as stack:

        def start(pool):
            worker = stack.enter_context(Worker(tmp_path_factory.mktemp("worker"), pool, environment))
            wait_for(lambda: worker.folder.name in str(ask(f"{prefect}/work_pools/{pool}/workers/filter", {})))
            return worker

        yield start


def flow_runs(prefect, pool):
    return ask(
        f"{prefect}/flow_runs/filter", {"work_pools": {"name": {"any_": [pool]}}, "sort": "EXPECTED_START_TIME_ASC"}
    )


def records(url):
    store = Store(url)
    return [json.loads(store.get(f"runs/{name}")) for name in store.listing("runs")]


def executions(url):
    return Counter(step["key"] for record in records(url) for step in record["steps"] if not step["cached"])


def states(url):
    try:
        return list(mansu.results(store=url)["state"])
    except mansu.InputError:
        return []


def test_twelve_cells_run_each_step_once_and_equal_a_run_in_process(
    run, project, pool, start_worker, prefect, bucket, tmp_path
):
    axes = {"limits.ptq_gap": [0.1, 0.2], "seed": [0, 1, 2], "method": ["mansu", "mansu-paper"]}
    file = write_sweep(tmp_path / "grid.yaml", project, axes=axes)
    assert "There is no work pool" in run("sweep", file, "--pool", pool, code=2)
    run("deploy", "--pool", pool)
    assert "has no worker" in run("sweep", file, "--pool", pool, code=2)
    workers = [start_worker(pool) for _ in range(2)]
    printed = run("sweep", file, "--pool", pool)

    cells = flow_runs(prefect, pool)
    assert len(cells) == 12 and {cell["labels"]["prefect.worker.name"] for cell in cells} == {
        w.folder.name for w in workers
    }
    assert all(list(worker.folder.glob("cache/*/*/model.safetensors")) for worker in workers)
    counts = executions(bucket)
    assert set(counts.values()) == {1} and set(counts) == {
        s["key"] for record in records(bucket) for s in record["steps"]
    }

    run("sweep", file, store=str(tmp_path / "local"))
    pooled, local = (mansu.results(store=store) for store in (bucket, tmp_path / "local"))
    same = ["cell", "state", "verdict", *metric_columns(local)]
    pd.testing.assert_frame_equal(pooled[same], local[same], check_exact=True)
    assert counts == executions(str(tmp_path / "local"))

    artifacts = ask(f"{prefect}/artifacts/filter", {})
    assert {cell["id"] for cell in cells} <= {each["flow_run_id"] for each in artifacts if each["type"] == "table"}
    assert {link.rsplit("/", 1)[1] for link in pooled["link"]} == {cell["id"] for cell in cells}
    told = json.dumps([cells, artifacts, ask(f"{prefect}/logs/filter", {})]) + printed
    told += "".join(worker.log.read_text() for worker in workers) + json.dumps(records(bucket))
    store = Store(bucket)
    told += "".join(store.get(f"steps/{name}").decode() for name in store.listing("steps") if "manifest" in name)
    assert S3Server.SECRET not in told and "quack" not in told


def test_a_killed_workers_cell_shows_as_crashed_and_is_retried(
    command, run, project, pool, start_worker, prefect, bucket, tmp_path
):
    file = write_sweep(tmp_path / "grid.yaml", project | {"train.steps": 60})
    run("deploy", "--pool", pool)
    doomed = start_worker(pool)
    sweep = command("sweep", file, "--pool", pool)
    wait_for(lambda: any(record.get("current", {}).get("name") == "train" for record in records(bucket)))
    doomed.kill()
    assert states(bucket) == ["crashed"] and "1 crashed" in run("status")
    start_worker(pool)
    printed = sweep.communicate(timeout=600)[0]
    assert sweep.returncode == 0 and "crashed, and is tried again" in printed and states(bucket) == ["done"]
    assert flow_runs(prefect, pool)[0]["state_type"] == "CRASHED" and set(executions(bucket).values()) == {1}


def test_a_second_command_takes_over_the_first_ones_cells(command, run, project, pool, start_worker, prefect, tmp_path):
    wild = {"method": "mansu-paper", "train.learning_rate": 1e30}
    file = write_sweep(tmp_path / "grid.yaml", project, axes={"rate": {"wild": wild, "fine": {}}})
    run("deploy", "--pool", pool)
    worker = start_worker(pool)
    worker.process.suspend()
    first = command("sweep", file, "--pool", pool)
    wait_for(lambda: len(flow_runs(prefect, pool)) == 2)
    first.kill()
    second = command("sweep", file, "--pool", pool)
    assert "2 cells" in second.stdout.readline()
    worker.process.resume()
    printed = second.communicate(timeout=600)[0]
    assert second.returncode == 1 and "1 done, 1 failed" in printed and "not finite" in printed
    assert len(flow_runs(prefect, pool)) == 2


def test_a_schedule_fires_and_runs_only_what_changed(run, project, pool, start_worker, prefect, bucket, tmp_path):
    write_sweep(tmp_path / "nightly.yaml", project)
    run("deploy", "--pool", pool, "--schedule", "nightly.yaml", "--cron", "* * * * *")
    for name in (pool, f"{pool}-control"):
        start_worker(name)

    def completed():
        return sum(each["state_type"] == "COMPLETED" for each in flow_runs(prefect, f"{pool}-control"))

    wait_for(lambda: completed() >= 2, 600)
    assert states(bucket) == ["done"] and len(flow_runs(prefect, pool)) == 1
    write_rows(tmp_path / "forget.jsonl", FORGET[1:])
    wait_for(lambda: len(flow_runs(prefect, pool)) == 2)


def test_a_schedule_answers_a_queue_of_requests_and_shows_prefect_no_name(run, pool, start_worker, prefect, tmp_path):
    (tmp_path / "train.txt").write_text("\n".join(customers.LINES), encoding="utf-8")
    (tmp_path / "waiting.txt").write_text(customers.NAMES[1], encoding="utf-8")
    customers.tuned_model(tmp_path / "tuned")
    customers.write_table(tmp_path / "table.csv")
    settings = {"model": "tuned", "records": "table.csv", "key": "name", "text": "train.txt", "who_file": "waiting.txt"}
    settings |= {"out": "queue", "access": "queries", "precisions": "nf4"}
    (tmp_path / "requests.yaml").write_text(json.dumps(settings))
    run("deploy", "--pool", pool, "--requests", "requests.yaml", "--cron", "* * * * *")
    start_worker(f"{pool}-requests")

    def answered():
        return [each for each in flow_runs(prefect, f"{pool}-requests") if "Verdict" in str(each["state"]["message"])]

    wait_for(lambda: len(answered()) >= 2, 600)
    verdict = json.loads((tmp_path / "queue/1/report.json").read_text())["verdict"]
    assert {each["state_type"] for each in answered()} == {"COMPLETED" if verdict == "pass" else "FAILED"}
    assert [path.name for path in (tmp_path / "queue").iterdir()] == ["1"]
    seen = [ask(f"{prefect}/{kind}/filter", {}) for kind in ("flow_runs", "task_runs", "logs", "deployments")]
    assert customers.NAMES[1].split()[1] not in json.dumps(seen)


def training(url):
    return any(r["state"] == "running" and r.get("current", {}).get("name") == "train" for r in records(url))


def test_ctrl_c_leaves_the_cells_running_and_cancel_stops_them(
    command, run, project, pool, start_worker, prefect, bucket, tmp_path
):
    file = write_sweep(tmp_path / "grid.yaml", project | {"train.steps": 100_000}, axes={"seed": [0, 1, 2]})
    run("deploy", "--pool", pool)
    start_worker(pool)
    sweep = command("sweep", file, "--pool", pool)
    wait_for(lambda: training(bucket))
    process = psutil.Process(records(bucket)[0]["pid"])
    sweep.send_signal(signal.SIGINT)
    assert "3 cells are still queued or running" in sweep.communicate(timeout=60)[0] and sweep.returncode == 130
    cells = flow_runs(prefect, pool)
    assert training(bucket) and all(c["tags"] == ["mansu-sweep:grid"] and c["parent_task_run_id"] for c in cells)
    assert "Cancelled 3 cells" in run("cancel", file) and states(bucket) == ["cancelled"] * 3
    wait_for(lambda: {cell["state_type"] for cell in flow_runs(prefect, pool)} == {"CANCELLED"}, 90)
    assert not psutil.wait_procs([process], 90)[1]
    assert len(records(bucket)) == 1 and "is not running" in run("cancel", "grid")


def test_no_night_stalls_the_next(run, project, pool, start_worker, prefect, bucket, tmp_path, environment):
    """In turn: no worker for the sweep, a restart of its machine, no worker for the cells, Cancel, and the gate."""
    environment["MANSU_HEARTBEAT_SECONDS"] = "1.5"
    write_sweep(tmp_path / "watched.yaml", project | {"train.steps": 100_000}, require="pass")
    run("deploy", "--pool", pool, "--schedule", "watched.yaml", "--cron", "0 0 29 2 *")
    deployment = ask(f"{prefect}/deployments/name/mansu-sweep/watched")["id"]

    def night():
        return ask(f"{prefect}/deployments/{deployment}/create_flow_run", {"state": {"type": "SCHEDULED"}})["id"]

    def ending(night):
        state = lambda: ask(f"{prefect}/flow_runs/{night}")["state"]  # noqa: E731
        wait_for(lambda: state()["type"] in ("COMPLETED", "FAILED", "CANCELLED", "CRASHED"), 400)
        return f"{state()['type']}: {state()['message']}"

    assert ending(night()).startswith(f"FAILED: No worker of the pool {pool}-control")
    control, worker, first = start_worker(f"{pool}-control"), start_worker(pool), night()
    wait_for(lambda: training(bucket))
    control.kill()
    start_worker(f"{pool}-control")
    second = night()
    wait_for(lambda: len(Store(bucket).listing("history")) == 2)
    assert ending(first).startswith("FAILED: Its heartbeat stopped")
    ask(f"{prefect}/flow_runs/{second}/set_state", {"state": {"type": "CANCELLING"}})
    assert ending(second).startswith("CANCELLED")
    wait_for(lambda: states(bucket) == ["cancelled"], 90)

    third = night()
    wait_for(lambda: training(bucket))
    worker.kill()
    assert re.match("FAILED: .*has no worker.* 1 cells are still queued", ending(third))
    write_sweep(tmp_path / "watched.yaml", project, require="pass")
    with chdir(tmp_path):
        finish_cells("watched.yaml", bucket, "fail")
    assert ending(night()).startswith("FAILED: 1 of 1 cells did not pass")
