"""What a bucket can answer on a bad day, from a mock of S3."""

import os
import random
from contextlib import ExitStack

import pytest
import s3fs
from services import serving

from mansu_tasks.store import filesystem
from mansu_tasks.store.filesystem import FileSystem, StoreError


def refusal(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


@pytest.fixture
def bucket(monkeypatch):
    with ExitStack() as stack:

        def opened(respond, **variables):
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                monkeypatch.delenv(name)
            variables |= {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_EC2_METADATA_DISABLED": "true"}
            for name, value in (variables | {"AWS_ENDPOINT_URL": stack.enter_context(serving(respond))}).items():
                monkeypatch.setenv(name, value)
            s3fs.S3FileSystem.clear_instance_cache()
            return FileSystem("s3://bucket/prefix")

        yield opened
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.mark.parametrize("streamed", [False, True])
def test_a_large_download_that_drops_is_asked_for_again(bucket, streamed):
    content, drops = random.Random(0).randbytes(2**20) * 51, [1, 1]

    def respond(request):
        start, end = map(int, request.headers.get("Range", f"bytes=0-{len(content)}")[6:].split("-"))
        part = content[start : end + 1]
        cut = request.command == "GET" and drops and drops.pop()
        return 200, {"Content-Length": len(part), "ETag": '"1"'}, part[: 2**20] if cut else part

    files = bucket(respond)
    assert (files.download("a").tell() == len(content) if streamed else files.get("a") == content) and not drops


@pytest.mark.parametrize(("last", "created"), [((200, {}, b""), True), (refusal(412, "PreconditionFailed"), False)])
def test_a_conflict_is_tried_again(bucket, last, created):
    replies = [last, *[refusal(409, "ConditionalRequestConflict")] * 2]
    files = bucket(lambda request: replies.pop() if request.headers["If-None-Match"] == "*" else refusal(400, "No"))
    assert files.create("a", b"1") == created and not replies


def test_a_conflict_that_lasts_is_an_error_and_not_a_lost_race(bucket, monkeypatch):
    monkeypatch.setattr(filesystem, "CONFLICT_WAITS", (0, 0))
    with pytest.raises(StoreError, match="409"):
        bucket(lambda _: refusal(409, "ConditionalRequestConflict")).create("a", b"1")


def test_an_empty_variable_counts_as_unset(bucket):
    def respond(request):
        return 200, {}, request.headers["Authorization"].encode()

    assert b"/us-east-1/s3/" in bucket(respond, AWS_DEFAULT_REGION="", AWS_PROFILE="", AWS_SESSION_TOKEN="").get("a")


def test_a_refusal_names_the_permission(bucket):
    files = bucket(lambda _: refusal(403, "AccessDenied"))
    for call, permission in ((files.get, "ListBucket"), (files.names, "ListBucket"), (files.remove, "DeleteObject")):
        with pytest.raises(StoreError, match=f"s3:{permission}"):
            call("a")
    with pytest.raises(StoreError, match="s3:PutObject"):
        files.write("a", b"1")
