import json
import os
import tempfile
from functools import cache
from pathlib import Path

import pytest
import torch
from helpers import ARCHITECTURES, FORGET, QUICK, RETAIN, UTILITY, save_tiny, write_rows

from mansu.cli import main
from mansu.runtime import quiet_defaults
from mansu_core.model import load_model

# Before Prefect is imported: the tests use their own temporary server and database, never the developer's.
PREFECT_HOME = tempfile.TemporaryDirectory()
os.environ["PREFECT_HOME"] = PREFECT_HOME.name
os.environ.pop("PREFECT_API_URL", None)
os.environ.pop("MANSU_DATA", None)
os.environ["MANSU_CACHE"] = f"{PREFECT_HOME.name}/cache"
quiet_defaults()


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
def settings(tiny, tmp_path):
    """Everything that `mansu.unlearn` needs for a quick run."""
    text = tmp_path / "text.txt"
    text.write_text("The cow goes out.\nThe duck comes in.\nAll day it rains.\nThe owl sleeps.\n")
    return {
        "model": tiny("llama"),
        "forget": write_rows(tmp_path / "forget.jsonl", FORGET),
        "retain": write_rows(tmp_path / "retain.jsonl", RETAIN),
        "utility": write_rows(tmp_path / "utility.jsonl", UTILITY),
        "text": text,
        "out": tmp_path / "out",
        "store": tmp_path / "store",
        **QUICK,
    }


@pytest.fixture
def command(settings, capsys):
    """Runs `mansu` in this process on the test's store, and gives its exit code and what it printed."""

    def run(*arguments):
        code = main([*map(str, arguments), "--store", str(settings["store"])])
        printed = capsys.readouterr()
        return code, printed.out + printed.err

    return run
