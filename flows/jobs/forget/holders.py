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


def _file(what: str, place: str) -> Holder:
    if place.startswith("s3://"):
        return {"what": what, "command": shlex.join(["aws", "s3", "rm", "--recursive", place])}
    return {
        "what": what,
        "command": shlex.join(["rm", "-r", os.path.abspath(place)]) if os.path.exists(place) else None,
    }


def still_held(config: ForgetConfig, request: Request, case: Case) -> list[Holder]:
    """The last record's list comes first. A command that has a word of a deleted person's name is not shown."""
    chain, number = request.chain, len(request.chain.records) if request.chain else 0
    holders: list[Holder] = list(chain.records[-1].get("still_held", [])) if chain else []
    if request.continues:
        holders.append(_file(f"The model of request {number}", f"{config.after}/model"))
    else:
        holders.append(_file(f"The model that request {number + 1} was given", str(config.model)))
    what = f"The training text of request {number + 1}, unless you replace it with what `mansu redact` writes"
    holders += [_file(what, source) for source in each_source(config.text)]
    if chain:
        run = json.loads((chain.folder / "report.json").read_text())["run"]
        purge = shlex.join(["mansu", "store", "gc", "--delete", "--purge", run, "--store", config.store])
        holders.append({"what": f"The store's results of request {number}", "command": purge})
    names = {word for entry in case.requested for name in entry.person.names for word in words_of(name)}
    return [h if names.isdisjoint(words_of(h["command"] or "")) else h | {"command": None} for h in holders]
