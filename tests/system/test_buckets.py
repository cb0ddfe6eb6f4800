"""Exports to a bucket, and purges of one that keeps every version."""

import tarfile

import pytest
from customers import NAMES
from helpers import ROOT, write_sweep

import mansu
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.filesystem import FileSystem


def test_an_export_is_uploaded_and_a_purge_leaves_no_version(settings, run, s3_server, tmp_path):
    s3 = FileSystem("s3://bucket").fs
    s3.mkdir("versioned")
    s3.call_s3("put_bucket_versioning", Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    s3.pipe({"versioned/mine.txt": b"mine"})
    with pytest.raises(mansu.InputError, match="holds other things"):
        Store("s3://versioned").initialise()

    def versions():
        listed = s3.call_s3("list_object_versions", Bucket="versioned")
        return {each["Key"] for each in (*listed["Versions"], *listed.get("DeleteMarkers", ()))}

    store, out = "s3://versioned/store", "s3://bucket/exported"
    (cell,) = mansu.sweep(write_sweep(tmp_path / "grid.yaml", settings), store=store)["cell"]
    local = mansu.unlearn(**settings | {"store": store})
    for _ in range(2):
        assert f"Model:   {out}/model" in run("export", cell, "--out", out, store=store, code=local.exit_code)
    assert s3.cat(f"{out}/model/model.safetensors") == (local.model_dir / "model.safetensors").read_bytes()
    assert {name.removeprefix("bucket/exported/") for name in s3.find(out)} == {
        *local.report["files"],
        *("report.html", "report.json"),
    }
    assert not (tmp_path / "s3:").exists() and len(versions()) > 50
    assert "bucket does not exist" in run("export", cell, "--out", "s3://absent/x", store=store, code=2)

    run("store", "gc", "--purge", "grid", "--purge", local.report["run"], "--delete", store=store)
    assert versions() == {"mine.txt", "store/store.json"}


def test_no_version_of_an_upgraded_chain_or_of_its_next_request_is_in_the_clear(prefect, s3_server, tmp_path):
    with tarfile.open(ROOT / "tests/stores/chains/0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    s3 = FileSystem("s3://bucket").fs
    s3.mkdir("chains")
    s3.call_s3("put_bucket_versioning", Bucket="chains", VersioningConfiguration={"Status": "Enabled"})
    files = [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
    s3.pipe({f"chains/{path.relative_to(tmp_path)}": path.read_bytes() for path in files})

    def in_the_clear():
        versioned = type(s3)(version_aware=True, skip_instance_cache=True)
        listed = s3.call_s3("list_object_versions", Bucket="chains")
        assert not listed["IsTruncated"]
        # SeaweedFS lists the versions of a lease that was given back, and does not serve them.
        versions = [version for version in listed["Versions"] if "/claim-" not in version["Key"]]
        stored = [versioned.cat_file(f"chains/{v['Key']}", version_id=v["VersionId"]) for v in versions]
        return sum(b"Oduya" in data or b'"dtype":' in data[:200] for data in stored)

    assert in_the_clear()
    quick = {"precisions": "nf4", "relearn.steps": 0, "store": "s3://chains/store"}
    result = mansu.forget(after=tmp_path / "fork", who=NAMES[3], out=tmp_path / "r3", **quick)
    assert list(result.people["result"]) == ["removed"] * 4 and not in_the_clear()
