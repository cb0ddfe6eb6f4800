"""Tests with real servers, workers and a browser, all on loopback. `make test-system` runs them."""

import os
import shutil
import subprocess
import sys

import pytest
import s3fs
from services import S3Server


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3_server")) as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.variables.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        yield server


@pytest.fixture
def bucket(s3_server, tmp_path):
    return f"s3://bucket/{tmp_path.name}"


@pytest.fixture
def environment(s3_server, prefect):
    return {"MANSU_HEARTBEAT_SECONDS": "4"}


@pytest.fixture
def project(settings, tmp_path):
    """The submitter's settings, with paths that lead nowhere from a worker's folder."""
    shutil.copytree(settings["model"], tmp_path / "model")
    return (
        settings | {name: settings[name].name for name in ("forget", "retain", "utility", "text")} | {"model": "model"}
    )


@pytest.fixture
def command(bucket, environment, tmp_path):
    """Starts `mansu` in the submitter's folder."""
    started = []

    def start(*arguments, store=bucket, **variables):
        words = [sys.executable, "-m", "mansu", *map(str, arguments), "--store", store]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(words, env=os.environ | environment | variables, cwd=tmp_path, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def run(command):
    def finish(*arguments, code=0, **variables):
        process = command(*arguments, **variables)
        printed = process.communicate(timeout=1500)[0]
        assert process.returncode == code, printed
        return printed

    return finish
