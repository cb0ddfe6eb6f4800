"""A request's output folder, with the records before it, and the ledger that it has in the store."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mansu.config import default_store
from mansu.jobs.forget.record import EARLIER, Record, check_chain
from mansu.jobs.forget.upgrade import HISTORY, upgrade_chains
from mansu.jobs.output import RECORD
from mansu_core.deletion.case import Case
from mansu_core.deletion.history import History
from mansu_core.digests import sha256
from mansu_core.errors import BrokenChainError, InputError
from mansu_core.models.checkpoint import LOADED, files_matching
from mansu_core.scratch import scratch_folder_of
from mansu_tasks.store.artifacts import Artifact, Store
from mansu_tasks.store.chains import head_after
from mansu_tasks.store.encryption import unlocked
from mansu_tasks.store.filesystem import FileSystem


@dataclass(frozen=True)
class Ledger:
    #: With the ledger's key, if it is encrypted.
    store: Store
    artifact: Artifact

    @classmethod
    def find(cls, store: Store, key: str) -> "Ledger | None":
        return cls(unlocked(store, key), artifact) if (artifact := store.find(key)) else None

    @cached_property
    def about(self) -> dict[str, Any]:
        return dict(self.store.read_json(self.artifact, "ledger.json"))

    @cached_property
    def tested(self) -> History:
        """As the request's probes were made from it."""
        return History.of(self.store.read_json(self.artifact, "case.json") | self.about)

    @cached_property
    def history(self) -> History:
        """What the next request starts from. An upgrade may have added to what was tested."""
        upgraded = HISTORY in self.artifact.checksums
        return History.of(self.store.read_json(self.artifact, HISTORY)) if upgraded else self.tested

    @property
    def lacks_values(self) -> bool:
        """Whether an upgrade has found values of deleted people that this request missed, or took for a kept one's."""
        if HISTORY not in self.artifact.checksums:
            return False
        requested, tested = self.history.case.requested, self.tested.case
        pairs = {(name, entry.cell) for entry in requested for name in entry.person.names}
        missed = {entry.cell for entry in requested} - {entry.cell for entry in tested.requested}
        return bool(missed) or any((entry.person.name, entry.cell) in pairs for entry in tested.kept)

    def deletes_as(self, case: Case) -> bool:
        return self.history.case.requested_values == case.requested_values


@dataclass(frozen=True)
class Chain:
    #: As it was given.
    place: str
    #: Oldest first.
    records: list[Record]
    ledger: Ledger

    @cached_property
    def folder(self) -> Path:
        """One that is in a bucket is copied to this machine, for as long as this object lives."""
        if (files := FileSystem(self.place, what="output folder")).local:
            return Path(files.root if "://" in self.place else self.place)
        copy = scratch_folder_of(self)
        for name in ("report.json", *(f"model/{name}" for name in files.listing("model"))):
            if (copy / name).resolve().is_relative_to(copy.resolve()):
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                with files.explained("read"):
                    files.fs.get_file(files.path(name), str(copy / name))
        return copy

    def check_model(self) -> None:
        folder, hashes = self.folder / "model", self.records[-1]["models"]["after"]["files"]
        if not folder.is_dir():
            raise InputError(f"{self.place}/model is gone. Put it back, or give a model with --model.")
        others = [name for name in files_matching(folder, LOADED) if name not in hashes and "index.json" not in name]
        for name in (*others, *hashes):
            if name in others or not (folder / name).is_file() or sha256(folder / name) != hashes[name]:
                raise BrokenChainError(f"{self.place}/model/{name} is not as the record of the last request has it.")


def open_chain(place: str, store: str, upgrade: bool = True) -> Chain:
    """The store is the one that the last request used, unless another than the default is given."""
    files = FileSystem(place, what="output folder")
    if not files.get(RECORD):
        raise InputError(f"{place} has no {RECORD}. Give the output folder of the last `mansu forget`.")
    try:
        record, earlier, report = (json.loads(files.get(name) or "") for name in (RECORD, EARLIER, "report.json"))
        check_chain(records := [*earlier, record])
        key = next(step["key"] for step in report["steps"] if step["name"] == "ledger")
        url = report["config"]["store"] if store == default_store() else store
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration):
        raise BrokenChainError(f"{place} has lost, or has a damaged, {RECORD}, {EARLIER} or report.json.") from None
    opened = Store(url) if Store(url).get("store.json") else Store(store)
    if not (opened.get("store.json") and (ledger := Ledger.find(opened.initialise(create=False), key))):
        raise InputError(
            f"The records in {place} are intact, but the store {opened.url} lacks what they were made from. If it has "
            "moved, give it with --store. If the run was purged, its requests can no longer be tested or added to."
        )
    if ledger.about["record"] != record["hash"]:
        raise BrokenChainError(f"{place}/{RECORD} is not the record that the store has for this request.")
    if upgrade and not head_after(opened, record["hash"]):
        upgrade_chains(opened, records[0]["models"]["first"]["sha256"], {key: records})
        return open_chain(place, store, upgrade=False)
    return Chain(place, records, ledger)
