"""What the default edit costs: `editing.py [SECTION ...]`."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from costs import QUICK, as_released, costs, made_up_rows, tiny_model
from ratios import Line, at_most, run_sections
from subjects import CAPITALS

from mansu.cli import demo_settings, silence_libraries

EDITING = ("attribution", "fisher", "wordings", "train", "floor", "overwrite")


def editing(seconds: Mapping[str, float]) -> float:
    return sum(seconds.get(step, 0) for step in EDITING)


def against_the_release() -> Iterator[Line]:
    """Each release's own demo: 24 subjects here, and 32 capitals there."""
    ours, _ = costs("unlearn", "edit", **demo_settings())
    with as_released("0.2.0"):
        theirs, _ = costs("unlearn", "edit-release", **CAPITALS)
    detail = f"{editing(ours):.0f} s against {editing(theirs):.0f} s of processor time."
    yield at_most("the demo's edit against release 0.2.0's", editing(ours) / editing(theirs), 0.333, detail)
    whole, before = sum(ours.values()), sum(theirs.values())
    detail = f"{whole:.0f} s against {before:.0f} s of processor time."
    yield at_most("the whole demo against release 0.2.0's", whole / before, 0.5, detail)


def by_facts() -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        settings = QUICK | {"model": tiny_model(Path(folder), 0), "retain": made_up_rows(40), "relearn.steps": 0}
        runs = [costs("unlearn", f"edit-{n}", **settings, forget=made_up_rows(n)) for n in (50, 500, 5000)]
    for name, values, shown in (
        ("the edit's time", [editing(seconds) for seconds, _ in runs], "{:.0f} s"),
        ("peak memory", [gigabytes for _, gigabytes in runs], "{:.1f} GB"),
    ):
        detail = f"{', '.join(map(shown.format, values))} for 50, 500 and 5,000 facts, on a tiny model."
        growth = max(values[1] / values[0], values[2] / values[1])
        yield at_most(f"{name} with ten times the facts, at worst", growth, 10, detail)


if __name__ == "__main__":
    silence_libraries()
    run_sections([against_the_release, by_facts])
