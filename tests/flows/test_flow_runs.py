"""Prefect's refusals and pages, from a mock of its API."""

import json
from uuid import uuid4

import pytest
from prefect import get_client
from prefect.settings import temporary_settings
from services import serving

from mansu.cli import main
from mansu.flow_runs import every_page

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(("status", "code", "words"), [(401, 2, "PREFECT_API_AUTH_STRING"), (422, 1, "same release")])
def test_a_refusal_is_named(status, code, words, tmp_path, capsys):
    def respond(request):
        return (200, JSON, b"true") if request.path.endswith("health") else (status, JSON, b'{"detail": "No"}')

    with serving(respond) as url, temporary_settings({"api.url": f"{url}/api"}):
        assert main(["deploy", "--store", str(tmp_path / "store")]) == code
    printed = capsys.readouterr().err
    assert str(status) in printed and words in printed and printed.count("\n") == 1


def test_a_listing_is_read_to_its_end_whatever_the_servers_limit():
    runs = [{"id": str(uuid4()), "flow_id": str(uuid4())} for _ in range(7)]

    def respond(request):
        if not request.path.endswith("filter"):
            return 404, JSON, b"{}"
        asked = json.loads(request.body)
        return 422 if (asked["limit"] or 0) > 3 else 200, JSON, json.dumps(runs[asked["offset"] :][:3]).encode()

    with serving(respond) as url, temporary_settings({"api.url": f"{url}/api"}):
        listed = every_page(get_client(sync_client=True).read_flow_runs)
    assert [str(run.id) for run in listed] == [run["id"] for run in runs]
