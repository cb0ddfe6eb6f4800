"""What changed from one run of a sweep to the next."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mansu.sweeps.planning import by_labels, cell_name
from mansu_core.errors import listed
from mansu_tasks.store.artifacts import Store
from mansu_tasks.store.sweep_tables import line_outcome


def changes(store: Store, earlier: pd.DataFrame, later: pd.DataFrame) -> Iterator[str]:
    """A line for each cell that is new, has gone, or has another id or outcome."""
    before, after = by_labels(earlier), by_labels(later)
    for labels, line in after.items():
        name, old = cell_name(labels, line), before.get(labels)
        if not old:
            yield f"{name}: new, {line_outcome(line)}"
        elif old["cell"] != line["cell"]:
            causes = _causes(store, old["cell"], line["cell"])
            yield f"{name}: {line_outcome(old)} → {line_outcome(line)}, with {causes}"
        elif line_outcome(old) != line_outcome(line):
            yield f"{name}: {line_outcome(old)} → {line_outcome(line)}"
    for labels in (labels for labels in before if labels not in after):
        yield f"{cell_name(labels, before[labels])}: no longer in the sweep"


def _described(store: Store, cell: str) -> dict[str, Any] | None:
    result = store.find(cell)
    return store.read_json(result, "cell.json") if result else None


def _causes(store: Store, earlier: str, later: str) -> str:
    old, new = _described(store, earlier), _described(store, later)
    if not (old and new):
        return "other inputs or settings"

    def differing(part: str) -> list[str]:
        before, after = old.get(part) or {}, new.get(part) or {}
        return [key for key, value in after.items() if before.get(key, value) != value]

    causes = [f"other {name} rows" for name in differing("rows")]
    causes += [f"other files in `{key}`" for key in differing("uploads")]
    causes += [f"`{key}` {old['config'][key]} → {new['config'][key]}" for key in differing("config")]
    causes += ["other code for the method"] * (old.get("own_code", "") != new.get("own_code", ""))
    return listed(causes, 6) if causes else "another release of mansu or of a library"
