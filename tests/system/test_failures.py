"""What a run on S3 outlives, and what it says when the store cannot be used."""

import os
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
from helpers import QUICK_REVOKE, revoke_files, write_sweep
from services import PrefectServer, S3Server, free_port

import mansu
from mansu_tasks.store.artifacts import Store

UNLEARN = [
    *("wrote:config.json", "probes-original-nf4", "attribution", "fisher", "wordings", "train@3"),
    *("wrote:4.safetensors", "floor", "probes-unlearned-bf16", "cad", "certificate", "report", "wrote:report.html"),
]
REVOKE = [
    *("train-memory@7", "direction", "negative-endpoint@2", "sidecar", "cell(1,0)", "select", "train-ga(0.001)"),
    *("export", "probes-sidecar-nf4", "oracle-distance"),
]


@pytest.mark.parametrize(("job", "points"), [("unlearn", UNLEARN), ("revoke", REVOKE)])
def test_kill_9_in_every_kind_of_step_changes_no_byte(job, points, settings, run, bucket, environment, tmp_path):
    if job == "revoke":
        settings = {key: settings[key] for key in ("model", "out", "store")} | revoke_files(tmp_path) | QUICK_REVOKE
        settings |= {
            "precisions": ["nf4"],
            "oracle": True,
            "baselines": {"methods": ["ga"], "learning_rates": [1e-3], "steps": 4},
        }
    file, log = write_sweep(tmp_path / "grid.yaml", settings, job=job), tmp_path / "log"
    driver = [sys.executable, Path(__file__).with_name("crashing.py"), file, bucket, log, *points]
    subprocess.run(driver, env=os.environ | environment | {"MANSU_CHECKPOINT_SECONDS": "0"}, check=True)

    # Only a step that was killed ran twice, and no training step did.
    counts = Counter(place for place in log.read_text().split() if not place.startswith("wrote:"))
    again = {point for point in points if "@" not in point and ":" not in point} | ({"train"} & counts.keys())
    assert {place: count for place, count in counts.items() if count > 1} == dict.fromkeys(again, 2)

    whole = getattr(mansu, job)(**settings)
    run("export", mansu.results(store=bucket)["cell"][0], "--out", "exported", code=whole.exit_code)
    (weights,) = whole.out.glob("*/*.safetensors")
    assert weights.read_bytes() == (tmp_path / "exported" / weights.relative_to(whole.out)).read_bytes()
    assert ("abandoned" in run("store", "gc", "--delete")) == (job == "unlearn") and "none damaged" in run(
        "store", "verify"
    )


def test_the_s3_server_stopped_for_30_seconds_loses_nothing(settings, bucket, s3_server):
    restart = threading.Timer(30, s3_server.__enter__)

    def stop_after_fisher(step):
        if step["name"] == "fisher":
            s3_server.kill()
            restart.start()

    result = mansu.unlearn(**settings | {"store": bucket}, on_step=stop_after_fisher)
    restart.join()
    seconds = {step["name"]: step["seconds"] for step in result.report["steps"]}
    assert seconds["wordings"] > 20
    assert all(step["cached"] for step in mansu.unlearn(**settings | {"store": bucket}).report["steps"])
    assert result.report["model_files"] == mansu.unlearn(**settings).report["model_files"]


def test_deleting_the_prefect_database_loses_no_result(run, project, bucket, tmp_path):
    with PrefectServer(tmp_path / "prefect") as server:
        run("sweep", write_sweep(tmp_path / "grid.yaml", project), PREFECT_API_URL=server.url)
    store = Store(bucket)
    before = store.listing("steps")
    for database in (*server.folder.glob("prefect.db*"), server.folder / "memo_store.toml"):
        database.unlink(missing_ok=True)
    with PrefectServer(server.folder) as server:
        file = write_sweep(tmp_path / "grid.yaml", project, axes={"limits.ptq_gap": [0.1, 0.2]})
        assert "of which 1 are done" in run("sweep", file, PREFECT_API_URL=server.url)
    added = {name.split("/")[0] for name in store.listing("steps").keys() - before.keys()}
    assert sorted(store.manifest(key)["name"] for key in added) == ["cell", "report"]


def test_processes_racing_for_one_key_end_with_one_intact_result(bucket):
    code = (
        "import os, sys; from mansu_tasks.store.artifacts import Store\n"
        "store = Store(sys.argv[1]); store.initialise(); print(flush=True); input()\n"
        "print([store.put(f'k{n}', {'a.json': os.urandom(99)}, {}).digest for n in range(30)])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([sys.executable, "-c", code, bucket], **pipes) for _ in range(2)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    store, printed = Store(bucket), {racer.communicate()[0].strip() for racer in racers}
    assert printed == {str([store.find(f"k{n}").digest for n in range(30)])} and len(store.listing("steps")) == 60


def test_a_store_that_cannot_be_used_is_one_message(run, project, tmp_path):
    file = write_sweep(tmp_path / "grid.yaml", project)
    for words in (["sweep", file], ["status"]):
        for changes, cause in (
            ({"store": "s3://absent/prefix"}, "bucket does not exist"),
            ({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "Check the AWS credentials"),
            ({"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, "Could not connect"),
        ):
            printed = run(*words, code=2, **changes)
            assert (
                cause in printed
                and printed.count("\n") == 1
                and "wrong-secret" not in printed
                and S3Server.SECRET not in printed
            )
    assert "Cannot reach the Prefect server" in run(
        "sweep", file, "--pool", "any", code=2, PREFECT_API_URL=f"http://127.0.0.1:{free_port()}/api"
    )
