"""How a sweep has ended: whether it meets what its file requires, and which cells no longer pass."""

import pandas as pd

from mansu.sweeps.planning import by_labels
from mansu_tasks.store.sweep_tables import line_outcome

EVENT = "mansu.cell.regressed"
#: The states of a cell that has had its turn.
TRIED = ("done", "failed", "crashed")


def outcome(table: pd.DataFrame) -> tuple[int, str]:
    """The exit code and, unless that is 0, its reason."""
    if unfinished := int((table["state"] != "done").sum()):
        return 1, f"{unfinished} of {len(table)} cells did not finish. `mansu status` gives the reasons."
    if table.attrs.get("require") and (others := int((table["verdict"] != "pass").sum())):
        return 3, f"{others} of {len(table)} cells did not pass, and the sweep has `require: pass`."
    return 0, ""


def last_passed(earlier: pd.DataFrame) -> dict[str, str]:
    """The id of each cell that passed when it last had its turn, by its labels, from the table of the run before.
    A run that did not end has told nobody of its regressions, so those are left for this one to find again."""
    passed = dict(earlier.attrs["passed"])
    for labels, line in by_labels(earlier).items():
        if line_outcome(line) == "pass":
            passed[labels] = line["cell"]
        elif earlier.attrs["ended"] and line["state"] in TRIED and not earlier.attrs.get("cancelled"):
            passed.pop(labels, None)
    return passed


def regressions(table: pd.DataFrame) -> list[dict[str, str]]:
    """The payload of an event for each cell that passed last time and no longer does."""
    sweep, passed = table.attrs["name"], table.attrs["passed"]
    table = table[table["state"].isin(TRIED) & (table["verdict"].fillna("") != "pass")] if passed else table[:0]
    return [
        {"sweep": sweep, "labels": labels, "cell": line["cell"], "earlier_cell": passed[labels]}
        | {"now": line_outcome(line)}
        | {"link": line["link"] if isinstance(line["link"], str) else ""}
        for labels, line in by_labels(table).items()
        if labels in passed
    ]
