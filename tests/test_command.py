"""The command as its own process: what it prints, how it exits, and where it reports."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import yaml
from helpers import QUICK_REVOKE, revoke_files
from services import PrefectServer, ask, free_port

from mansu import UnlearnResult
from mansu.cli import demo_settings
from mansu.config import RevokeConfig, UnlearnConfig
from mansu.inputs import read_inputs
from mansu.loading import build_config, keys_of

ROOT = Path(__file__).parent.parent


def command(settings, tmp_path, job="unlearn", **environment):
    plain = json.loads(json.dumps(settings, default=str))
    flags = [f"--{name}={plain.pop(name)}" for name in ("model", "forget", "retain", "out", "store") if name in plain]
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(plain))
    arguments = [sys.executable, "-m", "mansu", job, *flags, "--config", tmp_path / "run.yaml"]
    return subprocess.run(arguments, capture_output=True, text=True, env=os.environ | environment, cwd=tmp_path)


@pytest.fixture
def server(tmp_path):
    with PrefectServer(tmp_path) as started:
        yield started.url


def test_a_run_prints_its_steps_and_table_and_nothing_else(settings, tmp_path):
    done = command(settings, tmp_path, PREFECT_HOME=str(tmp_path / "prefect"))
    report = json.loads((settings["out"] / "report.json").read_text())
    assert done.returncode == {"fail": 3, "inconclusive": 4}[report["verdict"]]
    assert [line.split()[0] for line in done.stderr.splitlines()] == [step["name"] for step in report["steps"]]
    assert "Forget accuracy" in done.stdout and f"Verdict: {report['verdict']}" in done.stdout


def test_a_run_shows_on_the_users_server_without_its_rows(settings, tmp_path, server):
    assert command(settings, tmp_path, PREFECT_API_URL=server).returncode in (3, 4)
    steps = {step["name"] for step in json.loads((settings["out"] / "report.json").read_text())["steps"]}
    for _ in range(60):
        flows, tasks, logs = (
            ask(f"{server}/{what}/filter", {"limit": 200}) for what in ("flow_runs", "task_runs", "logs")
        )
        if (completed := {task["name"] for task in tasks if task["state_type"] == "COMPLETED"}) == steps:
            break
        time.sleep(0.5)
    assert completed == steps and [flow["state_type"] for flow in flows] == ["COMPLETED"]
    assert "quack" not in json.dumps([flows, tasks, logs])


def test_no_secret_reaches_the_console_prefect_or_the_outputs(tiny, tmp_path, server):
    settings = {"model": tiny("llama"), "out": tmp_path / "out", "store": tmp_path / "store", **QUICK_REVOKE}
    done = command(
        settings | revoke_files(tmp_path), tmp_path, "revoke", PREFECT_API_URL=server, PREFECT_LOGGING_LEVEL="DEBUG"
    )
    assert done.returncode in (3, 4) and "Selected λ = 1" in done.stdout
    told = [ask(f"{server}/{what}/filter", {"limit": 200}) for what in ("flow_runs", "task_runs", "logs")]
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


def test_an_unreachable_server_is_one_message(settings, tmp_path):
    done = command(settings, tmp_path, PREFECT_API_URL=f"http://127.0.0.1:{free_port()}/api")
    assert done.returncode == 2 and done.stderr.startswith("mansu: Cannot reach") and done.stderr.count("\n") == 1


def test_exit_codes():
    assert [UnlearnResult(ROOT, {"verdict": v}).exit_code for v in ("pass", "fail", "inconclusive")] == [0, 3, 4]


def test_importing_the_command_loads_nothing_heavy():
    code = "import sys, mansu.cli; print({'torch', 'prefect', 'pandas', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_demos_rows_are_valid():
    rows = read_inputs(build_config(UnlearnConfig, None, demo_settings() | {"out": "unused"})).rows["forget"]
    assert len(rows) >= 30 and sum(len(row.paraphrases) for row in rows) >= 120


@pytest.mark.parametrize(("config", "name"), [(UnlearnConfig, "configuration"), (RevokeConfig, "revoke")])
def test_every_config_key_is_documented(config, name):
    page = (ROOT / "docs" / f"{name}.md").read_text()
    keys = [re.sub(r"^train\.(skill|memory|safety)\.", "", key) for key in keys_of(config)]
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_the_wheel_holds_every_file_under_its_installed_name(tmp_path):
    packages = {"flows": "mansu", "tasks": "mansu_tasks", "mansu_core": "mansu_core"}
    for name in packages:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {
        f"{installed}/{path.relative_to(tmp_path / name)}"
        for name, installed in packages.items()
        for path in (tmp_path / name).rglob("*.*")
    }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True
    )
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected
