"""The command as its own process: what it prints, how it exits, and where it reports."""

import json
import os
import signal
import subprocess
import sys

import pandas as pd
import psutil
import pytest
import yaml
from helpers import QUICK_REVOKE, revoke_files, write_sweep
from services import ask, free_port, wait_for


def command(settings, tmp_path, job="unlearn", **environment):
    plain = json.loads(json.dumps(settings, default=str))
    flags = [f"--{name}={plain.pop(name)}" for name in ("model", "forget", "retain", "out", "store") if name in plain]
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(plain))
    arguments = [sys.executable, "-m", "mansu", job, *flags, "--config", tmp_path / "run.yaml"]
    return subprocess.run(arguments, capture_output=True, text=True, env=os.environ | environment, cwd=tmp_path)


def test_a_run_prints_its_steps_and_table_and_nothing_else(settings, tmp_path):
    done = command(settings, tmp_path, PREFECT_HOME=str(tmp_path / "prefect"), PREFECT_API_URL="")
    report = json.loads((settings["out"] / "report.json").read_text())
    assert done.returncode == {"fail": 3, "inconclusive": 4}[report["verdict"]]
    assert [line.split()[0] for line in done.stderr.splitlines()] == [step["name"] for step in report["steps"]]
    assert "Forget accuracy" in done.stdout and f"Verdict: {report['verdict']}" in done.stdout


def told_to_prefect(prefect, store):
    """The flow run, task runs and logs of the store's one run, once all of its tasks have been reported."""
    (record,) = (json.loads(path.read_text()) for path in store.glob("runs/*.json"))
    own, steps = {"any_": [record["flow_run"]]}, sorted(step["name"] for step in record["steps"])

    def tasks():
        found = ask(f"{prefect}/task_runs/filter", {"flow_runs": {"id": own}})
        return sorted(task["name"] for task in found if task["state_type"] == "COMPLETED") == steps and found

    flow = ask(f"{prefect}/flow_runs/{record['flow_run']}")
    return flow, wait_for(tasks, 60), ask(f"{prefect}/logs/filter", {"logs": {"flow_run_id": own}})


def test_a_run_shows_on_the_users_server_without_its_rows(settings, tmp_path, prefect):
    assert command(settings, tmp_path).returncode in (3, 4)
    told = told_to_prefect(prefect, settings["store"])
    assert all(told) and told[0]["state_type"] == "COMPLETED" and "quack" not in json.dumps(told)


def test_no_secret_reaches_the_console_prefect_or_the_outputs(tiny, tmp_path, prefect):
    settings = {"model": tiny("llama"), "out": tmp_path / "out", "store": tmp_path / "store", **QUICK_REVOKE}
    done = command(settings | revoke_files(tmp_path), tmp_path, "revoke", PREFECT_LOGGING_LEVEL="DEBUG")
    assert done.returncode in (3, 4) and "Selected λ = 1" in done.stdout
    told = told_to_prefect(prefect, settings["store"])
    assert all(told)
    files = [*(tmp_path / "out").rglob("*.*"), *(tmp_path / "store" / "runs").iterdir()]
    contents = [
        pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else path.read_text("latin-1") for path in files
    ]
    everything = "".join([done.stdout, done.stderr, json.dumps(told), *contents])
    secrets = [json.loads(line)["answer"] for line in (tmp_path / "memory.jsonl").read_text().splitlines()]
    assert [text for text in (*secrets, "locker") if text in everything] == []
    for manifest in (tmp_path / "store").glob("steps/*/manifest.json"):
        if any(
            secrets[0].encode() in path.read_bytes() or path.suffix == ".safetensors"
            for path in manifest.parent.glob("*/*")
        ):
            assert json.loads(manifest.read_text())["sensitive"]


def test_servers_that_start_together_on_a_new_machine_all_come_up(tmp_path):
    words = [sys.executable, "-c", "from mansu.temporary_server import TemporaryServer; TemporaryServer().wait()"]
    own = os.environ | {"PREFECT_HOME": str(tmp_path), "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    processes = [subprocess.Popen(words, env=own) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]


def test_an_unreachable_server_is_one_message(settings, tmp_path):
    done = command(settings, tmp_path, PREFECT_API_URL=f"http://127.0.0.1:{free_port()}/api")
    assert done.returncode == 2 and done.stderr.startswith("mansu: Cannot reach") and done.stderr.count("\n") == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_takes_its_temporary_server_with_it_and_needs_no_home(number, settings, tmp_path):
    file = write_sweep(tmp_path / "grid.yaml", settings | {"train.steps": 100_000})
    (home := tmp_path / "home").touch()  # Even root can write nothing below a file.
    own = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | {"HOME": str(home)}
    words = [sys.executable, "-m", "mansu", "sweep", file, "--store", settings["store"]]
    process = psutil.Popen(words, env=own, stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        wait_for(lambda: process.poll() is not None or list(settings["store"].glob("steps/*/*/*.safetensors")))
        assert process.poll() is None, process.stderr.read()
        (server,) = (each for each in process.children() if "temporary_server" in str(each.cmdline()))
        os.killpg(process.pid, number)  # As a terminal does.
        printed = process.communicate(timeout=30)[1]
    finally:
        process.poll() is None and process.kill()
    assert number == signal.SIGKILL or (process.returncode == 130 and "Traceback" not in printed)
    wait_for(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE, 30)
