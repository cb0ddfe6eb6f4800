"""The order of a chain's deletion requests. The last link is its head, and only that may be tested or added to."""

import re
from collections import defaultdict
from typing import NamedTuple

from mansu_core.digests import to_json
from mansu_tasks.store.filesystem import FileSystem, for_each
from mansu_tasks.store.leases import read_record

PLACE = re.compile(r"([0-9a-f]{64})/(\d+)\.json")


class Link(NamedTuple):
    """One finished request. All but its `chain` and `number` are empty if its file is damaged."""

    chain: str
    number: int
    #: The hashes of the model that the chain started from, of its record and of the record before.
    model: str = ""
    record: str = ""
    previous: str | None = None
    #: The key of its ledger, and its output folder.
    ledger: str = ""
    out: str = ""

    @property
    def place(self) -> str:
        return f"chains/{self.chain}/{self.number}.json"


def read_chains(store: FileSystem) -> dict[str, list[Link]]:
    """Each chain's links, oldest first."""
    bare = sorted(Link(match[1], int(match[2])) for match in map(PLACE.fullmatch, store.listing("chains")) if match)
    stored = for_each(lambda place: read_record(store, place) or {}, (link.place for link in bare))
    chains = defaultdict(list)
    for link in bare:
        fields = {name: value for name, value in stored[link.place].items() if name in Link._fields[2:]}
        chains[link.chain].append(link._replace(**fields))
    return dict(chains)


def head_after(store: FileSystem, record: str) -> Link | None:
    """The newest link of the chain that has the record with this hash."""
    return next((links[-1] for links in read_chains(store).values() if any(e.record == record for e in links)), None)


def add_link(store: FileSystem, link: Link) -> bool:
    """False if another request has taken its place."""
    # A write that was repeated after its reply was lost finds its own file.
    return store.create(link.place, content := to_json(link._asdict())) or store.get(link.place) == content
