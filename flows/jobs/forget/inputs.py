"""A deletion request, read and checked against the table and the requests before it."""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mansu.config import each_source, store_url
from mansu.jobs.forget.chain import RECORD, Chain, open_chain
from mansu.jobs.forget.config import ForgetConfig, VerifyConfig
from mansu_core.data.reading.content import Content
from mansu_core.data.reading.files import read_text
from mansu_core.data.reading.sources import check_mapping, read_source
from mansu_core.data.reading.tables import column_name
from mansu_core.deletion.people import Person, find_people, folded, read_people
from mansu_core.errors import BrokenChainError, InputError, listed

#: The most people in one request, and the most values over all requests. Beyond these, retrain.
MOST_PEOPLE, MOST_VALUES = 1000, 5000


@dataclass(frozen=True)
class Request:
    people: list[Person]
    #: For this request and each before it, oldest first: by person's id, the columns to forget.
    requests: list[dict[str, list[str]]]
    texts: list[Content]
    #: The key of the hashes that stand for people.
    secret: str
    chain: Chain | None
    #: Whether the model is the last request's, and not one that was given.
    continues: bool

    @property
    def deleted(self) -> dict[str, list[str]]:
        merged: dict[str, list[str]] = {}
        for person, fields in (entry for request in self.requests for entry in request.items()):
            merged[person] = sorted({*merged.get(person, ()), *fields})
        return merged


def _wanted(who: tuple[str, ...], file: str | None = None, key: str = "") -> list[tuple[str, str]]:
    """Each name, after where it was given. A file has one to a line, under the column's name or not."""
    wanted = [(f"Name {n} of --who", name) for n, name in enumerate(who, start=1)]
    lines = (
        [(n, line.strip().strip('"')) for n, line in enumerate(read_text(Path(file)).split("\n"), 1)] if file else []
    )
    wanted += [(f"Line {n} of {file}", name) for n, name in lines if name and column_name(name) != column_name(key)]
    if len(wanted) > MOST_PEOPLE:
        raise InputError(
            f"The request names {len(wanted):,} people, and the limit is {MOST_PEOPLE:,}. Retrain instead."
        )
    return wanted


def _earlier_people(chain: Chain) -> list[Person]:
    return [Person(**each) for each in chain.store.read_json(chain.ledger, "case.json")["people"]]


def _with_new_table(chain: Chain, table: list[Person], requests: list[dict[str, list[str]]]) -> list[Person]:
    """Someone who was deleted stays so, whether the new table has dropped their record or changed it."""
    earlier, deleted = {each.id: each for each in _earlier_people(chain)}, {id for own in requests for id in own}
    by_name = {folded(earlier[id].name): id for id in deleted}
    for person in (each for each in table if each.id not in earlier and folded(each.name) in by_name):
        id = by_name[folded(person.name)]
        for request in (each for each in requests if id in each and person.label in ("", earlier[id].label)):
            whole = set(request[id]) == set(earlier[id].values)
            request[person.id] = [field for field in sorted(person.values) if whole or field in request[id]]
    return list(({id: earlier[id] for id in sorted(deleted)} | {each.id: each for each in table}).values())


def _fields(config: ForgetConfig, people: list[Person], named: list[Person]) -> dict[str, list[str]]:
    columns, wanted = sorted({field for each in people for field in each.values}), set(map(column_name, config.fields))
    for field in sorted(wanted - set(columns)):
        raise InputError(f"--fields names `{field}`, and the table's fields are {listed(columns, 20)}.")
    request = {each.id: [field for field in sorted(each.values) if field in (wanted or columns)] for each in named}
    if empty := [each.place for each in named if not request[each.id]]:
        raise InputError(f"There is no value to forget at {listed(empty, 5)} of the table.")
    return request


def _check_output(config: ForgetConfig, deleted: dict[str, list[str]]) -> None:
    """The same request may be run again into its folder. Any other would replace a record that was to be filed."""
    if config.dry_run or "://" in config.out or not (Path(config.out) / RECORD).is_file():
        return
    with suppress(InputError):
        if {id for own in open_chain(config.out, config.store).about["requests"] for id in own} == deleted.keys():
            return
    raise InputError(f"{config.out} holds the record of another request. Give each request a folder of its own.")


def read_request(config: ForgetConfig, _: Any = None) -> tuple[ForgetConfig, Request]:
    try:
        chain = open_chain(config.after, config.store) if config.after else None
        if chain and not config.model:
            chain.check_model()
    except BrokenChainError as error:
        raise InputError(str(error)) from None
    earlier = chain.about if chain else {}
    requests, key, label = (
        earlier.get("requests", []),
        config.key or earlier["key"],
        config.label or earlier.get("label"),
    )
    if config.records:
        people = read_people(config.records, key, label)
        people = _with_new_table(chain, people, requests) if chain else people
    elif (key, label) != (earlier["key"], earlier["label"]):
        raise InputError("Another --key or --label needs the table again. Give it with --records.")
    else:
        assert chain
        people = _earlier_people(chain)
    # A model that has changed since the last request may be edited again for the same people.
    if not (wanted := _wanted(config.who, config.who_file, key)) and not (chain and config.model):
        raise InputError("Name at least one person, with --who or --who-file.")
    requests.append(_fields(config, people, find_people(people, wanted)))
    if texts := [read_source(each, config.columns) for each in each_source(config.text)]:
        check_mapping(config.columns, texts)
    secret = earlier.get("secret") or os.environ.get("MANSU_RECORD_KEY") or secrets.token_hex(32)
    request = Request(people, requests, texts, secret, chain, not config.model)
    if (count := sum(map(len, request.deleted.values()))) > MOST_VALUES:
        raise InputError(
            f"The requests so far cover {count:,} values, and the limit is {MOST_VALUES:,}. Retrain instead."
        )
    _check_output(config, request.deleted)
    settled = {
        "who": (),
        "key": key,
        "label": label,
        "model": config.model or str(Path(str(config.after), "model")),
        "store": store_url(chain.store.url if chain else config.store),
        "system_prompt": config.system_prompt or earlier.get("system_prompt"),
    }
    return config.model_copy(update=settled), request


def read_chain(config: VerifyConfig, _: Any = None) -> tuple[VerifyConfig, tuple[Chain, list[Person]]]:
    """Also the people whom `who` asks about."""
    chain = open_chain(config.after, config.store)
    if (chain.folder / "model").exists() or not config.model:
        chain.check_model()
    deleted = {id for own in chain.about["requests"] for id in own}
    asked = find_people(_earlier_people(chain), _wanted(config.who))
    if kept := [each.place for each in asked if each.id not in deleted]:
        raise InputError(f"No request so far names the person at {listed(kept, 5)} of the table.")
    settled = {"who": (), "model": config.model or str(chain.folder / "model"), "store": chain.store.url}
    return config.model_copy(
        update=settled | {"system_prompt": config.system_prompt or chain.about["system_prompt"]}
    ), (chain, asked)
