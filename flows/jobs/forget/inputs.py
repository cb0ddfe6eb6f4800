"""A deletion request, read and checked against the table and the requests before it."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mansu.config import NO_OUTPUT, each_source, store_url
from mansu.jobs.forget.chain import Chain, open_chain
from mansu.jobs.forget.config import ForgetConfig, VerifyConfig
from mansu.jobs.forget.heads import newest_link
from mansu.jobs.forget.naming import known_columns, requested_fields, wanted_names
from mansu.jobs.output import RECORD
from mansu_core.data.reading.content import Content
from mansu_core.data.reading.sources import check_mapping
from mansu_core.data.reading.tables import column_name
from mansu_core.deletion.history import History
from mansu_core.deletion.identity import NewTable, renamed_columns
from mansu_core.deletion.people import Person, find_people, read_people
from mansu_core.deletion.text_files import TextFile
from mansu_core.errors import BrokenChainError, InputError, listed
from mansu_tasks.store.filesystem import FileSystem

#: The most values over all requests. Beyond this, redact and retrain.
MOST_VALUES = 5000


@dataclass(frozen=True)
class Request:
    #: With this request and its table, but not yet with its text.
    history: History
    files: list[TextFile]
    texts: list[Content]
    #: The last request, and any that has filed its record in this one's output folder.
    chain: Chain | None
    filed: Chain | None
    #: Whether the model is the last request's, and not one that was given.
    continues: bool


def another_record(out: str) -> InputError:
    return InputError(
        f"{out} holds the record of another request, or of this one with other inputs or settings. A record is never "
        "replaced, so give this run a folder of its own."
    )


def _filed(config: ForgetConfig, history: History) -> Chain | None:
    """The same request may be run again into its folder."""
    if config.dry_run or config.out == NO_OUTPUT or not FileSystem(config.out, what="output folder").get(RECORD):
        return None
    with suppress(InputError):
        if (filed := open_chain(config.out, config.store)).ledger.tested.requests == history.requests:
            return filed
    raise another_record(config.out)


def read_request(config: ForgetConfig, _: Any = None) -> tuple[ForgetConfig, Request]:
    try:
        chain = open_chain(config.after, config.store, not config.dry_run) if config.after else None
        if chain and not config.model:
            chain.check_model()
    except BrokenChainError as error:
        raise InputError(str(error)) from None
    history, earlier = (chain.ledger.history, chain.ledger.about) if chain else (History(), {})
    key, label, renamed = config.key or earlier["key"], config.label or earlier.get("label"), {}
    if config.records:
        rows = read_people(config.records, key, label)
        if renamed := renamed_columns(history.people, rows):
            rows = [row.renamed(renamed) for row in rows]
        labels = column_name(earlier.get("label") or ""), column_name(label or "")
        said = dict.fromkeys(config.same_person, True) | dict.fromkeys(config.new_person, False)
        table = NewTable(history.people, rows, history.case.deleted, labels)
        history = history.with_people(table.people(said) if chain else rows)
    elif (key, label) != (earlier["key"], earlier["label"]):
        raise InputError("Another --key or --label needs the table again. Give it with --records.")
    # The same people may be deleted again: from a model that has changed, or with what has been learned since.
    again = chain and (config.model or config.text or config.untrained or chain.ledger.lacks_values)
    if not (wanted := wanted_names(config.who, config.who_file, key)) and (config.who_file or not again):
        raise InputError("Name at least one person, with --who or --who-file.")
    fields = known_columns("--fields", config.fields, history.people, renamed)
    history = history.with_request(requested_fields(find_people(history.people, wanted), fields, label), not fields)
    if (count := len(history.case.requested)) > MOST_VALUES:
        raise InputError(
            f"The requests so far cover {count:,} values, and the limit is {MOST_VALUES:,}. Retrain instead."
        )
    filed = _filed(config, history)
    if chain and not config.dry_run:
        newest_link(chain, history.case)
    files = [TextFile.read(source, config.columns) for source in each_source(config.text)]
    if empty := [file.source for file in files if not file.data.strip()]:
        raise InputError(f"{empty[0]} is empty.")
    if texts := [content for file in files if (content := file.content(config.columns))]:
        check_mapping(config.columns, texts)
    settled = {
        "who": (),
        "key": key,
        "label": label,
        "untrained": known_columns("--untrained", config.untrained, history.people, renamed),
        "model": config.model or (chain and str(chain.folder / "model")),
        "store": store_url(chain.ledger.store.url if chain else config.store),
        "system_prompt": config.system_prompt or earlier.get("system_prompt"),
    }
    return config.model_copy(update=settled), Request(history, files, texts, chain, filed, not config.model)


def read_chain(config: VerifyConfig, _: Any = None) -> tuple[VerifyConfig, tuple[Chain, list[Person]]]:
    """Also the people whom `who` asks about."""
    chain = open_chain(config.after, config.store)
    newest_link(chain)
    if (chain.folder / "model").exists() or not config.model:
        chain.check_model()
    if chain.ledger.lacks_values:
        raise InputError(
            f"{config.after} leaves in values of deleted people that another request, or an earlier table, of its "
            f"chain has. Run `mansu forget --after {shlex.quote(config.after)} --out DIR` to delete those too."
        )
    history = chain.ledger.tested
    asked = find_people(history.people, wanted_names(config.who))
    if kept := [person.place for person in asked if person.id not in history.case.deleted]:
        raise InputError(f"No request so far names the person at {listed(kept, 5)} of the table.")
    settled = {
        "who": (),
        "untrained": known_columns("--untrained", config.untrained, history.people, {}),
        "model": config.model or str(chain.folder / "model"),
        "store": chain.ledger.store.url,
        "system_prompt": config.system_prompt or chain.ledger.about["system_prompt"],
    }
    return config.model_copy(update=settled), (chain, asked)
