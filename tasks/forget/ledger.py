"""What a request leaves in the store for `mansu verify` and for the next request. docs/store.md describes its files."""

from collections.abc import Mapping
from typing import Any

from mansu_core.digests import to_json
from mansu_core.lazy import Lazy
from mansu_tasks.context import Context
from mansu_tasks.judge.tables import File
from mansu_tasks.step import Files, step

LEDGER = "ledger.json"


@step("ledger", sensitive=True)
def write_ledger(ctx: Context, about: dict[str, Any], copies: Mapping[str, File]) -> Files:
    """It holds a copy of each of these files, so that it needs no other run."""

    def read(name: str) -> bytes:
        return to_json(about) if name == LEDGER else ctx.store.read(copies[name].artifact, copies[name].name)

    return Lazy([LEDGER, *copies], read)
