import gc
import json
import os
import shutil
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
import torch
from helpers import ARCHITECTURES, quick_settings, save_tiny, write_sweep
from services import PrefectServer, answers, wait_for

import mansu
from mansu.cli import main
from mansu.runtime import quiet_defaults
from mansu_core.models.model import load_model


def pytest_configure(config):
    """One Prefect server for every test process. They inherit its address, and never use the developer's."""
    quiet_defaults()
    if not hasattr(config, "workerinput"):
        stack = ExitStack()
        config.add_cleanup(stack.close)
        server = PrefectServer(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.callback(server.start().kill)
        os.environ["PREFECT_API_URL"] = server.url
    config.add_cleanup((home := tempfile.TemporaryDirectory()).cleanup)
    os.environ.update(PREFECT_HOME=home.name, MANSU_CACHE=f"{home.name}/cache", MANSU_KEYS=f"{home.name}/keys")
    # Threads only slow down the loading and tokenizing of a tiny model.
    os.environ.update(HF_DEACTIVATE_ASYNC_LOAD="1", TOKENIZERS_PARALLELISM="false")
    for name in ("MANSU_DATA", "MANSU_CHAIN_KEY"):
        os.environ.pop(name, None)


def pytest_sessionfinish():
    """Or Prefect would complain of the last logs, which it sends after the server has gone."""
    from prefect.logging.handlers import APILogHandler

    APILogHandler().flush()


def pytest_collection_finish():
    """Or each of the garbage collections between a run's steps would walk all of torch and transformers."""
    gc.freeze()


@pytest.fixture(scope="session")
def prefect():
    """The API of the tests' Prefect server, once it is up."""
    wait_for(lambda: answers(f"{os.environ['PREFECT_API_URL']}/health"))
    return os.environ["PREFECT_API_URL"]


@pytest.fixture(scope="session", autouse=True)
def steps_without_tasks():
    """Recording a run's tasks costs a third as much as a tiny model's steps. A test gets them by asking for `tasks`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mansu_tasks.step.task", lambda **_: lambda function: function)
        yield


@pytest.fixture
def tasks(monkeypatch):
    from prefect import task

    monkeypatch.setattr("mansu_tasks.step.task", task)


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("MANSU_TEST_DATA"):
        pytest.skip("MANSU_TEST_DATA is not set")
    return Path(os.environ["MANSU_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny model. GPT-2 is stored in float32 and Mistral in float16, as real ones have been."""

    @cache
    def folder(kind):
        dtype = {"gpt2": torch.float32, "mistral": torch.float16}.get(kind, torch.bfloat16)
        shards = {"max_shard_size": "100KB"} if kind == "qwen3" else {}
        return save_tiny(kind, tmp_path_factory.mktemp(kind), dtype, **shards)

    return folder


@pytest.fixture(scope="session")
def roomy(tmp_path_factory):
    """A tiny model with room for real exam questions."""
    folder = save_tiny("llama", tmp_path_factory.mktemp("roomy"))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 2048}))
    return folder


@pytest.fixture(params=list(ARCHITECTURES))
def kind(request):
    return request.param


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    return request.param


@pytest.fixture
def model(tiny, kind, device):
    return load_model(tiny(kind), device, "float32")


@pytest.fixture
def settings(tiny, prefect, tmp_path):
    """Everything that `mansu.unlearn` needs for a quick run."""
    return quick_settings(tiny("llama"), tmp_path)


@pytest.fixture(scope="session")
def first_run(tiny, prefect, tmp_path_factory):
    """A run with those settings, which tests may read and must not change."""
    return mansu.unlearn(**quick_settings(tiny("llama"), tmp_path_factory.mktemp("first")))


@pytest.fixture
def cached(first_run, settings):
    """Fills the test's store with that run's steps, but not with its record."""
    shutil.copytree(first_run.out.with_name("store"), settings["store"], ignore=shutil.ignore_patterns("runs"))
    shutil.rmtree(next(settings["store"].glob("steps/*/*/run.json")).parents[1])
    return first_run


@pytest.fixture
def command(settings, capsys):
    """Runs `mansu` in this process on the test's store, and gives its exit code and what it printed."""

    def run(*arguments):
        code = main([*map(str, arguments), "--store", str(settings["store"])])
        printed = capsys.readouterr()
        return code, printed.out + printed.err

    return run


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """What other processes left in the machine's own would show up in `gc`."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def copy(settings, tmp_path):
    return shutil.copytree(settings["model"], tmp_path / "copy")


@pytest.fixture
def sweep(settings, tmp_path):
    return lambda name="grid", **axes: write_sweep(tmp_path / f"{name}.yaml", settings, axes=axes)
