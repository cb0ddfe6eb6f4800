import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mansu_core.errors import InputError, MansuError
from mansu_tasks.runs import recorded_run
from mansu_tasks.store import Store


@pytest.fixture(params=["file", "memory"])
def store(request, tmp_path):
    opened = Store(f"{request.param}://{tmp_path}")
    opened.initialise()
    return opened


def test_the_first_writer_wins(store):
    assert store.find("k") is None
    first, second = (store.put("k", {"a.json": data}, {}) for data in (b"1", b"2"))
    assert first == second == store.find("k") and store.read(second, "a.json") == b"1"
    assert len(store.fs.find(f"{store.root}/steps")) == 2


def test_racing_writers_agree(tmp_path):
    store = Store(str(tmp_path))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: store.put("k", {"a.json": b"%d" % n}, {}), range(8)))
    assert all(result == store.find("k") for result in results)


@pytest.mark.parametrize("damage", ["payload", "missing", "manifest", "path"])
def test_damage_is_never_served_and_can_be_replaced(store, damage):
    artifact = store.put("k", {"a.json": b"123"}, {})
    payload = f"steps/k/{artifact.attempt}/a.json"
    if damage == "payload":
        store.write(payload, b"124")
        with pytest.raises(MansuError, match="damaged"):
            store.read(artifact, "a.json")
    elif damage == "missing":
        store.fs.rm(f"{store.root}/{payload}")
    else:
        manifest = store.fs.cat_file(f"{store.root}/steps/k/manifest.json")
        escaping = manifest.replace(b'"attempt":"', b'"attempt":"../k/')
        store.write("steps/k/manifest.json", manifest[:30] if damage == "manifest" else escaping)
    assert store.find("k") is None
    assert store.put("k", {"a.json": b"123"}, {}) == store.find("k")


def test_a_newer_format_and_credentials_are_refused(store):
    store.write("store.json", b'{"format": 2}')
    with pytest.raises(InputError, match="has format 2"):
        store.initialise()
    with pytest.raises(InputError, match="must not hold credentials"):
        Store("s3://key:secret@bucket/prefix")


def test_a_failed_run_is_recorded_without_foreign_error_text(store):
    with pytest.raises(KeyError), recorded_run(store, config={"seed": 1}) as record:
        raise KeyError("a private row")
    saved = json.loads(store.fs.cat_file(f"{store.root}/runs/{record.id}.json"))
    assert (saved["state"], saved["reason"], saved["config"]) == ("failed", "KeyError", {"seed": 1})
