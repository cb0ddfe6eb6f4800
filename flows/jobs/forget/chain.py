"""The records that are filed, each with the hash of the one before, and the ledger that the last has in the store."""

import hmac
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mansu.config import default_store
from mansu_core.deletion.people import Person, folded
from mansu_core.digests import sha256, to_json
from mansu_core.errors import BrokenChainError, InputError
from mansu_core.models.checkpoint import LOADED, files_matching
from mansu_tasks.store.artifacts import Artifact, Store

Record = dict[str, Any]
RECORD, EARLIER = "record.json", "earlier-records.json"


def sealed(record: Record) -> Record:
    content = {key: value for key, value in record.items() if key != "hash"}
    return content | {"hash": sha256(to_json(content))}


def reference(person: Person, secret: str) -> str:
    """What a record calls someone. Without the `secret`, a hash cannot be matched against a list of names."""
    return person.label or hmac.new(secret.encode(), folded(person.name).encode(), "sha256").hexdigest()[:16]


def check_chain(records: Sequence[Record]) -> None:
    for number, (earlier, record) in enumerate(zip([None, *records], records, strict=False), start=1):
        if record != sealed(record):
            raise BrokenChainError(f"The record of request {number} has been changed: it does not match its hash.")
        if (record["request"], record["previous"]) != (number, earlier and earlier["hash"]):
            raise BrokenChainError(
                f"The chain is broken at request {number}: an earlier record is missing or replaced."
            )


@dataclass(frozen=True)
class Chain:
    folder: Path
    #: Oldest first.
    records: list[Record]
    store: Store
    ledger: Artifact

    @property
    def about(self) -> dict[str, Any]:
        return dict(self.store.read_json(self.ledger, "ledger.json"))

    def check_model(self) -> None:
        folder, hashes = self.folder / "model", self.records[-1]["models"]["after"]["files"]
        if not folder.is_dir():
            raise InputError(f"{folder} is gone. Put it back, or give a model with --model.")
        others = [name for name in files_matching(folder, LOADED) if name not in hashes and "index.json" not in name]
        for name in (*others, *hashes):
            if name in others or not (folder / name).is_file() or sha256(folder / name) != hashes[name]:
                raise BrokenChainError(f"{folder / name} is not as the record of the last request has it.")


def open_chain(place: str, store: str) -> Chain:
    """The store is the one that the last request used, unless another than the default is given."""
    if "://" in place:
        raise InputError(f"Copy {place} to a folder on this machine, and give that.")
    folder = Path(place)
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} has no {RECORD}. Give the output folder of the last `mansu forget`.")
    try:
        record, earlier, report = (
            json.loads((folder / name).read_bytes()) for name in (RECORD, EARLIER, "report.json")
        )
        check_chain(records := [*earlier, record])
        key = next(step["key"] for step in report["steps"] if step["name"] == "ledger")
        url = report["config"]["store"] if store == default_store() else store
    except (OSError, ValueError, LookupError, TypeError, AttributeError, StopIteration):
        raise BrokenChainError(f"{folder} has lost, or has a damaged, {RECORD}, {EARLIER} or report.json.") from None
    opened = Store(url) if Store(url).get("store.json") else Store(store)
    if not (ledger := opened.get("store.json") and opened.initialise(create=False).find(key)):
        raise InputError(
            f"The records in {folder} are intact, but the store {opened.url} lacks what they were made from. If it has "
            "moved, give it with --store. If the run was purged, its requests can no longer be tested or added to."
        )
    if (chain := Chain(folder, records, opened, ledger)).about["record"] != record["hash"]:
        raise BrokenChainError(f"{folder / RECORD} is not the record that the store has for this request.")
    return chain
