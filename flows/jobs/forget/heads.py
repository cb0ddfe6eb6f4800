"""Keeps a chain from forking. A model that is made from an older request would know the people of the newer ones."""

from mansu.jobs.forget.chain import Chain, Ledger
from mansu.jobs.forget.upgrade import upgrade_chains
from mansu_core.deletion.case import Case
from mansu_core.errors import InputError
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.chains import Link, head_after, read_chains


def _newest(head: Link) -> str:
    if not head.record:
        return f"The store's file {head.place}, which names the newest, is damaged. Restore it from a backup."
    return f"The newest is in {head.out}, and its record has the hash {head.record[:16]}."


def _repeats(store: Store, head: Link, previous: str | None, case: Case) -> bool:
    """The newest request may be made again, with other settings or after a crash, since nobody comes back by that."""
    ledger = Ledger.find(store, head.ledger) if head.previous == previous else None
    return bool(ledger and ledger.deletes_as(case))


def newest_link(chain: Chain, case: Case | None = None) -> Link:
    """Refuses a `chain` that has gone on since. `case` is that of the request which is to follow it."""
    store, record = chain.ledger.store, chain.records[-1]["hash"]
    if not (head := head_after(store, record)):
        raise InputError(f"The store has lost the order of the requests in {chain.place}. Restore its folder `chains`.")
    if head.record != record and not (case and _repeats(store, head, record, case)):
        raise InputError(
            f"{chain.place} is not the newest request of its chain, so people who were deleted since would be left "
            f"out. {_newest(head)} Give that one."
        )
    return head


def first_link(store: Store, model: str, case: Case) -> Link:
    """For a request without `after` on the model with this hash: the link that it follows, or an empty one."""
    upgrade_chains(store, model)
    heads = [links[-1] for name, links in read_chains(store).items() if model in (name, links[0].model)]
    if not heads:
        return Link(model, 0, model)
    for head in heads:
        if _repeats(store, head, None, case):
            return head
    raise InputError(
        "The store has earlier requests for this model, whose people would come back in this one. "
        f"{_newest(heads[-1])} Give that folder with --after, in place of --model. To start again without them, "
        "purge them or use another store."
    )
