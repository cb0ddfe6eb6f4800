"""The record that is filed for a request. It has the hash of the one before, and no name or value."""

import hmac
import json
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mansu.jobs.forget.config import ForgetConfig
from mansu.jobs.output import RECORD
from mansu.jobs.spec import Report
from mansu_core.deletion.history import History
from mansu_core.deletion.words import folded
from mansu_core.digests import sha256, to_json
from mansu_core.errors import BrokenChainError
from mansu_tasks.reports.deletion import not_proved, render_record
from mansu_tasks.reports.findings import findings
from mansu_tasks.store.leases import now

Record = dict[str, Any]
EARLIER = "earlier-records.json"


def described(hashes: dict[str, str]) -> dict[str, Any]:
    """A model, by the hashes of its files."""
    return {"sha256": sha256(to_json(hashes)), "files": hashes}


def sealed(record: Record) -> Record:
    content = {key: value for key, value in record.items() if key != "hash"}
    return content | {"hash": sha256(to_json(content))}


def references(history: History, secret: str) -> dict[str, str]:
    """What a record calls each deleted person, by id. Without the `secret`, a hash cannot be matched against a list of
    names. Those who would be called the same are numbered in the order of their requests."""
    people, counts, names = {person.id: person for person in history.people}, Counter[str](), {}
    for id in dict.fromkeys(id for request in history.requests for id in sorted(request)):
        hashed = hmac.new(secret.encode(), folded(people[id].name).encode(), "sha256").hexdigest()[:16]
        counts[name := people[id].label or hashed] += 1
        names[id] = name + f"-{counts[name]}" * (counts[name] > 1)
    return names


def check_chain(records: Sequence[Record]) -> None:
    for number, (earlier, record) in enumerate(zip([None, *records], records, strict=False), start=1):
        if record != sealed(record):
            raise BrokenChainError(f"The record of request {number} has been changed: it does not match its hash.")
        if (record["request"], record["previous"]) != (number, earlier and earlier["hash"]):
            raise BrokenChainError(
                f"The chain is broken at request {number}: an earlier record is missing or replaced."
            )


def make_record(
    config: ForgetConfig, report: Report, earlier: Sequence[Record], models: dict[str, Any], started: str
) -> Record:
    by_hash = "a keyed hash of the name"
    record = {
        "schema_version": 1,
        "request": len(earlier) + 1,
        "previous": earlier[-1]["hash"] if earlier else None,
        "ticket": config.ticket,
        "dates": {"received": config.received and str(config.received), "started": started, "finished": now()},
        "people_shown_by": f"the column `{config.label}`, or else {by_hash}" if config.label else by_hash,
        "models": models,
        **{
            key: report[key]
            for key in ("verdict", "people", "tested", "warnings", "retraining", "deletion", "still_held")
        },
        "access": config.access,
        "properties": {name: judged["outcome"] for name, judged in report["properties"].items()},
        "findings": [line for judged in report["properties"].values() for line in findings(judged)],
        "not_proved": not_proved(report["deletion"]["exact"]),
        "mansu": version("mansu"),
    }
    return sealed(record)


def says_the_same(record: Record, other: Record) -> bool:
    """But for when it was made, and where the files were."""
    return sealed(record | {key: other.get(key) for key in ("dates", "still_held")})["hash"] == other["hash"]


def write_record(folder: Path, record: Record, earlier: Sequence[Record], report: Report) -> None:
    for name, content in ((RECORD, record), (EARLIER, earlier)):
        (folder / name).write_text(json.dumps(content, indent=1))
    (folder / "record.html").write_text(render_record(record, report), encoding="utf-8")
