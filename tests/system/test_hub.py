"""Models and data sets from a mock of the Hub, and from its caches once it has gone. The libraries read their
variables when they are imported, so each call is a process."""

import json
import os
import subprocess
import sys
from hashlib import sha1
from urllib.parse import unquote, urlsplit

import pytest
from helpers import FORGET, RETAIN, save_data_set
from services import serving

COMMIT = "c" * 40


def hub_of(folder, dropping=None):
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    entries = [{"type": "file", "path": n, "size": len(c), "oid": sha1(c).hexdigest()} for n, c in files.items()]

    def respond(request):
        path = unquote(urlsplit(request.path).path)
        if "/resolve/" not in path:
            about = {"id": "some/one", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            return 200, {}, json.dumps(entries if "/tree/" in path else about).encode()
        if (name := path.partition("/resolve/")[2].partition("/")[2]) not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}, b""
        headers = {"ETag": sha1(files[name]).hexdigest(), "X-Repo-Commit": COMMIT, "Content-Length": len(files[name])}
        return 200, headers, b"" if name == dropping else files[name]

    return serving(respond)


@pytest.fixture
def python(tmp_path):
    def run(code, hub=None):
        """What it printed last, or its error's last line."""
        variables = {"HF_ENDPOINT": hub} if hub else {"HF_HUB_OFFLINE": "1"}
        own = os.environ | variables | {"HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_XET": "1"}
        done = subprocess.run([sys.executable, "-c", code], env=own, capture_output=True, text=True)
        return (done.stderr if done.returncode else done.stdout or "ok").splitlines()[-1]

    return run


OPEN = "from mansu_core.models.checkpoint import open_checkpoint as o; print(sorted(o('some/one').hashes))"


def test_offline_a_cached_model_may_lack_its_licence_and_nothing_else(copy, python, tmp_path):
    (copy / "LICENSE").write_text("MIT")
    with hub_of(copy) as hub:
        assert "LICENSE" in python(OPEN, hub)
    (snapshot,) = tmp_path.glob("home/hub/models--*/snapshots/*")
    (snapshot / "LICENSE").unlink()
    assert python(OPEN).startswith("['") and "model.safetensors" in python(OPEN)
    (snapshot / "tokenizer_config.json").unlink()
    assert "InputError: The cached copy of some/one lacks tokenizer_config.json" in python(OPEN)


def test_a_download_that_keeps_dropping_is_one_message(copy, python):
    with hub_of(copy, dropping="model.safetensors") as hub:
        assert "MansuError: The download of some/one failed" in python(OPEN, hub)


def test_offline_a_cached_data_set_is_read_only_if_it_is_whole(python, tmp_path):
    folder = save_data_set(tmp_path / "rows", {"first": {"train": RETAIN}, "second": {"train": FORGET[:5]}})
    read = "from mansu_core.data.reading.sources import read_rows; print(len(read_rows('some/one:second')))"
    assert "no whole copy" in python(read)
    with hub_of(folder) as hub:
        download = "from huggingface_hub import snapshot_download as s; s('some/one', repo_type='dataset')"
        assert python(download, hub) == "ok"
    assert python(read) == "5"

    # As `load_dataset` leaves it: one config's files, and a description once it has them all.
    (snapshot,) = tmp_path.glob("home/hub/datasets--*/snapshots/*")
    next(snapshot.glob("first/*")).unlink()
    assert "no whole copy" in python(read)
    (loaded := tmp_path / "home/datasets/some___one/second/0.0.0" / COMMIT).mkdir(parents=True)
    (loaded / "dataset_info.json").write_text("{}")
    assert python(read) == "5"


@pytest.mark.parametrize("job", ["unlearn", "revoke"])
def test_importing_a_job_asks_the_hub_for_no_kernel(job, python):
    asked = []
    with serving(lambda request: asked.append(request.path) or (404, {}, b"")) as hub:
        assert python(f"import mansu.jobs.run, mansu.jobs.{job}.flow, peft, kernels", hub) == "ok"
    assert not asked
