"""What still holds the deleted people after a request. Whoever has an older model beside the new one can tell from
their difference who was removed."""

import json
import os
import shlex

from mansu.config import each_source
from mansu.jobs.forget.config import ForgetConfig
from mansu.jobs.forget.inputs import Request
from mansu_core.data.rows import words_of
from mansu_core.deletion.case import Case

#: Each has `what` it is, and the `command` that removes it or none.
Holder = dict[str, str | None]


def still_held(config: ForgetConfig, request: Request, case: Case) -> list[Holder]:
    """The last record's list comes first. A path that has a word of a deleted person's name is not shown."""
    names = {word for entry in case.requested for name in entry.person.names for word in words_of(name)}

    def shown(what: str, *command: str) -> Holder:
        return {
            "what": what,
            "command": shlex.join(command) if names.isdisjoint(words_of(" ".join(command[2:]))) else None,
        }

    def file(what: str, place: str) -> Holder:
        if place.startswith("s3://"):
            return shown(what, "aws", "s3", "rm", "--recursive", place)
        return (
            shown(what, "rm", "-r", os.path.abspath(place))
            if os.path.exists(place)
            else {"what": what, "command": None}
        )

    holders: list[Holder] = [
        holder if names.isdisjoint(words_of(holder["command"] or "")) else holder | {"command": None}
        for holder in (request.chain.records[-1].get("still_held", []) if request.chain else [])
    ]
    number = len(request.chain.records) if request.chain else 0
    what = f"The model of request {number}" if request.continues else f"The model that request {number + 1} was given"
    holders.append(file(what, f"{config.after}/model" if request.continues else str(config.model)))
    what = f"The training text of request {number + 1}, unless you replace it with what `mansu redact` writes"
    holders += [file(what, source) for source in each_source(config.text)]
    if request.chain:
        run = json.loads((request.chain.folder / "report.json").read_text())["run"]
        purge = ("mansu", "store", "gc", "--delete", "--purge", run, "--store", config.store)
        holders.append(shown(f"The store's results of request {number}", *purge))
    return holders
