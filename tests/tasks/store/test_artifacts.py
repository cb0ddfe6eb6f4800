import errno
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mansu_core.errors import InputError, MansuError
from mansu_core.progress import Snapshot
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.leases import lease, pulse
from mansu_tasks.store.runs import recorded_run
from mansu_tasks.store.snapshots import StoredSnapshots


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
    assert (saved["state"], saved["config"]) == ("failed", {"seed": 1})
    assert saved["reason"].startswith("KeyError in test_a_failed_run") and "private" not in saved["reason"]


def test_a_full_disk_is_one_message_and_leaves_nothing(tmp_path, monkeypatch):
    def until_full(path, data):
        with path.open("wb") as file:
            file.write(data[:10])
        if len(data) > 10:
            raise OSError(errno.ENOSPC, "No space left on device")

    store = Store(str(tmp_path))
    monkeypatch.setattr(Path, "write_bytes", until_full)
    with pytest.raises(MansuError, match=r"Cannot write to the store .*No space left"):
        store.once("k", lambda: ({"a.json": b"1", "b.json": b"2" * 99}, {}))
    assert store.listing("steps") == {}


def test_a_request_that_is_repeated_after_its_reply_was_lost_keeps_its_result(store, monkeypatch):
    create = store.create
    monkeypatch.setattr(store, "create", lambda name, data: create(name, data) and create(name, data))
    assert store.read(store.once("k", lambda: ({"a.json": b"1"}, {}))[0], "a.json") == b"1"


def test_those_who_want_one_result_make_it_once(tmp_path):
    store, made = Store(str(tmp_path)), []

    def make():
        made.append(time.sleep(0.2))
        return {"a.json": b"1"}, {}

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: store.once("k", make), range(4)))
    assert len(made) == 1 and sorted(cached for _, cached in results) == [False, True, True, True]


@pytest.mark.parametrize(
    ("holder", "free"),
    [
        ({}, False),
        ({"machine": "other", "pid": 2**30}, False),
        ({"pid": 2**30}, True),
        ({"heartbeat": "2020-01-01T00:00:00+00:00"}, True),
    ],
)
def test_only_a_dead_holders_claim_is_passed_over(store, holder, free):
    store.write("steps/k/claim-0.json", json.dumps(pulse() | holder).encode())
    with lease(store, "steps/k/claim-") as ours:
        assert ours == free
    assert bool(store.listing("steps")) != free


def test_a_damaged_snapshot_is_not_used(store, monkeypatch):
    monkeypatch.setenv("MANSU_CHECKPOINT_SECONDS", "0")
    snapshots, snapshot = StoredSnapshots(store, "k"), Snapshot({"step": 3}, {"weights": b"0123456789"})
    snapshots.offer(lambda: snapshot)
    assert snapshots.last() == snapshot
    whole = store.get(snapshots.name)
    for damaged in (whole.replace(b"345", b"346"), whole[:-30]):
        store.write(snapshots.name, damaged)
        assert snapshots.last() is None
