"""The job templates and the compose stack, as far as they can be checked without a GPU or a container engine."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest
from prefect.client.schemas.objects import FlowRun
from prefect_docker.worker import DockerWorkerJobConfiguration
from prefect_kubernetes.worker import KubernetesWorkerJobConfiguration
from services import S3Server, ask

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("kind", ["docker", "kubernetes"])
def test_a_template_registers_and_asks_for_one_gpu(run, prefect, kind, monkeypatch):
    for _ in range(2):
        run("deploy", "--pool", kind, "--type", kind, "--template", ROOT / "deployments" / f"{kind}.json")
    template = ask(f"{prefect}/work_pools/{kind}")["base_job_template"]
    deployment = ask(f"{prefect}/deployments/name/mansu-cell/{kind}")
    monkeypatch.setenv("MANSU_GPU", "3")
    configuration = {"docker": DockerWorkerJobConfiguration, "kubernetes": KubernetesWorkerJobConfiguration}[kind]
    assert S3Server.SECRET not in json.dumps([template, deployment])
    job = asyncio.run(configuration.from_template_and_values(template, deployment["job_variables"], client=object()))
    job.prepare_for_flow_run(FlowRun(flow_id=deployment["flow_id"], name="abc123 seed=0 data=a/b"))
    if kind == "docker":
        assert job.container_create_kwargs["device_requests"][0]["DeviceIDs"] == ["3"]
        assert (job.env["AWS_SECRET_ACCESS_KEY"], job.env["DO_NOT_TRACK"], job.image) == (
            S3Server.SECRET,
            "1",
            "mansu-worker",
        )
        assert not job.env.get("AWS_SESSION_TOKEN") and job.env["MANSU_DEVICE"] == "cuda"
    else:
        (container,) = job.job_manifest["spec"]["template"]["spec"]["containers"]
        assert (
            container["resources"]["limits"]["nvidia.com/gpu"] == 1
            and container["args"]
            and "{{" not in str(job.job_manifest)
        )
        variables = {each["name"]: each["value"] for each in container["env"]}
        assert (variables["DO_NOT_TRACK"], variables["MANSU_DEVICE"]) == ("1", "cuda")


def test_the_compose_stack_needs_passwords_and_listens_on_loopback():
    def config(**variables):
        words = ["docker-compose", "--profile", "two-gpus", "--env-file", "env.example", "config", "--format", "json"]
        own = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "POSTGRES_"))}
        return subprocess.run(words, cwd=ROOT / "docker", env=own | variables, capture_output=True, text=True)

    assert "set it in docker/.env" in config().stderr
    services = json.loads(config(POSTGRES_PASSWORD="a", AWS_ACCESS_KEY_ID="b", AWS_SECRET_ACCESS_KEY="c").stdout)[
        "services"
    ]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    gpus = [services[f"worker-{n}"]["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] for n in (0, 1)]
    assert gpus == [["0"], ["1"]] and services["worker-1"]["environment"]["MANSU_DEVICE"] == "cuda"
