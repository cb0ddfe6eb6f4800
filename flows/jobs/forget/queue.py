"""A queue of requests: one output folder whose numbered subfolders are a chain, so that the same command can run every
night and answer only what is new."""

import json

from mansu.config import NO_OUTPUT
from mansu.jobs.forget.config import ForgetConfig
from mansu.jobs.forget.inputs import read_request
from mansu.jobs.forget.naming import wanted_names
from mansu.jobs.output import RECORD
from mansu.jobs.spec import Report
from mansu_core.errors import InputError
from mansu_tasks.store.filesystem import FileSystem


def next_request(config: ForgetConfig) -> tuple[ForgetConfig, Report | None]:
    """The config of the request that follows the queue's newest. If that one covers everyone who is named, its report
    comes too, and nothing needs to run."""
    if config.out == NO_OUTPUT:
        raise InputError("--queue needs the folder of its requests. Give it with --out.")
    folder, files = config.out.rstrip("/"), FileSystem(config.out, what="output folder")
    names = files.names("")
    if RECORD in names:
        raise InputError(f"{config.out} holds one request. Give it as --after, and a new folder as --out.")
    last = max((int(name) for name in names if name.isdecimal() and files.get(f"{name}/{RECORD}")), default=0)
    after = f"{folder}/{last}" if last else config.after
    if not (after or all((config.model, config.records, config.key))):
        raise InputError("The queue's first request needs --model, --records and --key, or --after.")
    following = config.model_copy(update={"queue": False, "after": after, "out": f"{folder}/{last + 1}"})
    if not last or config.dry_run or _asks_for_more(following):
        return following, None
    return following, json.loads(files.get(f"{last}/report.json") or "") | {"earlier_files": [], "nothing_new": True}


def _asks_for_more(config: ForgetConfig) -> bool:
    """A changed table may also give someone who was deleted a new value."""
    if not wanted_names(config.who, config.who_file, config.key or ""):
        return False
    _, request = read_request(config)
    return not (request.chain and request.chain.ledger.deletes_as(request.history.case))
