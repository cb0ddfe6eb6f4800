"""Upgrades the chains that release 0.2.0 stored. It encrypted nothing, did not note the order of requests, and took a
person whose record had changed for someone else."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from mansu.jobs.forget.record import EARLIER, Record
from mansu.jobs.output import RECORD
from mansu.jobs.stored import run_key
from mansu_core.data.prompts import Prompt
from mansu_core.deletion.case import Case
from mansu_core.deletion.history import Fields, History, combined
from mansu_core.deletion.identity import NewTable
from mansu_core.digests import to_json
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.chains import Link, add_link, read_chains
from mansu_tasks.store.encryption import EncryptedStore, key_for
from mansu_tasks.store.inventory import keys_of
from mansu_tasks.store.runs import read_runs

#: The file that the newest ledger gains.
HISTORY = "history.json"


class OldRequest(NamedTuple):
    ledger: str
    records: list[Record]
    run: dict[str, Any]


def _old_requests(store: Store, runs: Mapping[str, Any], opened: Mapping[str, list[Record]]) -> Iterator[OldRequest]:
    requests = {key: OldRequest(key, records, {}) for key, records in opened.items()}
    for id, run in runs.items():
        if (run["job"], run["state"]) == ("forget", "done") and (reports := store.find(run_key(id))):
            key = next(step["key"] for step in run["steps"] if step["name"] == "ledger")
            requests[key] = OldRequest(key, [*store.read_json(reports, EARLIER), store.read_json(reports, RECORD)], run)
    return (request for key, request in requests.items() if (store.manifest(key) or {}).get("version") == 1)


def upgrade_chains(store: Store, model: str, opened: Mapping[str, list[Record]] | None = None) -> None:
    """All that started from the model with this hash. `opened` has records that are at hand, by their ledger's key.
    It can be cut short anywhere and run again, since each chain's first link is written last."""
    runs = {id: run for id, run in read_runs(store).items() if run.get("job") in ("forget", "verify")}
    finished = {name for name, links in read_chains(store).items() if links[0].number == 1}
    chains, others = defaultdict(list), set()
    for request in _old_requests(store, runs, opened or {}):
        if (first := request.records[0])["models"]["first"]["sha256"] != model:
            others |= keys_of(request.run)
        elif first["hash"] not in finished:
            chains[first["hash"]].append(request)
    if not chains:
        return
    encrypted = EncryptedStore(store.url, key_for(store, model))
    for requests in chains.values():
        requests.sort(key=lambda request: (len(request.records), request.records[-1]["dates"]["finished"]))
        ledgers = [ledger for request in requests if (ledger := _read(encrypted, request))]
        if ledgers and ledgers[-1][1]["record"] == requests[-1].records[-1]["hash"]:
            added = {HISTORY: asdict(replayed(ledgers)), "case.json": ledgers[-1][0].as_json()}
            encrypted.encrypt_result(requests[-1].ledger, {name: to_json(value) for name, value in added.items()})
    # A run that failed does not say which chain it was of, and may have left an edit.
    keys = {key for run in runs.values() for key in keys_of(run)} | set(opened or ())
    for key in sorted(keys - others):
        encrypted.encrypt_result(key)
    encrypted.erase_replaced(keys - others)
    for name, requests in chains.items():
        for number, (ledger, records, run) in reversed(list(enumerate(requests, start=1))):
            out = run.get("config", {}).get("out", "")
            add_link(store, Link(name, number, model, records[-1]["hash"], records[-1]["previous"], ledger, out))


def _read(store: Store, request: OldRequest) -> tuple[Case, dict[str, Any]] | None:
    if not (ledger := store.find(request.ledger)):
        return None
    case, about = Case.of(store.read_json(ledger, "case.json")), store.read_json(ledger, "ledger.json")
    return replace(case, occurrences=[o._replace(recited=not about["tokens"]) for o in case.occurrences]), about


def replayed(ledgers: Sequence[tuple[Case, Mapping[str, Any]]]) -> History:
    """The history that these requests would have had today. The last is the newest, and any other may be a fork."""
    history, label = History(), ""
    #: From the hash of a row, which was its id, to the person's.
    ids: dict[str, str] = {}

    def by_person(request: Fields) -> Fields:
        return combined(*({ids[id]: fields} for id, fields in request.items()))

    for case, about in ledgers:
        # The rows of those who were deleted were carried over, whether or not the table still had them.
        unchanged = {ids[row.id] for row in case.people if row.id in ids} - history.case.deleted.keys()
        rows, labels = [row for row in case.people if row.id not in ids], (label, about["label"] or "")
        free = [person for person in history.people if person.id not in unchanged]
        identified, _ = NewTable(free, rows, history.case.deleted, labels).identify({})
        people, row_ids = NewTable(history.people, rows, (), labels).merged(identified)
        ids |= dict(zip((row.id for row in rows), row_ids, strict=True))
        for row in case.people:
            people[ids[row.id]] = people[ids[row.id]].with_row(row)
        cells = {row.id: row.values for row in case.people}
        occurrences = [
            o._replace(
                person=ids[o.person], version=people[ids[o.person]].version_of(o.field, cells[o.person][o.field]) or 0
            )
            for o in case.occurrences
        ]
        whole = {ids[id] for id, fields in case.deleted.items() if set(fields) == set(cells[id])}
        history = history.with_people(list(people.values())).with_occurrences(occurrences)
        deleted, label = combined(history.case.deleted, by_person(case.deleted)), labels[1]
        history = replace(history, owed=deleted, whole=sorted(whole.union(history.whole)))
    requests = list(map(by_person, ledgers[-1][1]["requests"]))
    done = combined(*requests)
    return replace(history, requests=requests, owed={id: f for id, f in history.owed.items() if f != done.get(id)})


def upgraded_part(name: str) -> str:
    """A ledger's name for one of the first model's results."""
    return "recall" if name == "relearning" else name


def upgraded_table(name: str, lines: list[Any]) -> list[Any]:
    """What relearning teaches was stored as whole rows."""

    def example(taught: Any) -> Any:
        return [asdict(Prompt(taught["question"])), taught["answer"]] if isinstance(taught, dict) else taught

    return [line | {"taught": list(map(example, line["taught"]))} for line in lines] if name == "relearning" else lines
