"""What the default audit costs: `auditing.py [SECTION ...]`.

`against_the_release` audits the model that `make demo` wrote, or the one that MANSU_EDITED names.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from costs import QUICK, as_released, costs, made_up_rows, tiny_model
from ratios import Line, at_most, run_sections
from running import HERE
from subjects import CAPITALS

from mansu.cli import DEMO_MODEL, silence_libraries


def seconds(name: str, **settings: Any) -> float:
    return sum(costs("audit", name, **settings)[0].values())


def against_the_release() -> Iterator[Line]:
    edited = Path(os.environ.get("MANSU_EDITED", HERE.parent / "out/demo/model")).resolve()
    settings = CAPITALS | {"base": DEMO_MODEL, "model": edited}
    ours = seconds("audit", **settings)
    with as_released("0.2.0"):
        theirs = seconds("audit-release", **settings)
    detail = f"{ours:.0f} s against {theirs:.0f} s of processor time, on the capitals."
    yield at_most("the default audit against release 0.2.0's", ours / theirs, 0.6, detail)


def by_facts() -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        settings = {name: tiny_model(Path(folder, name), seed) for seed, name in enumerate(("base", "model"))}
        settings |= QUICK | {"retain": made_up_rows(40)}
        few, many = (seconds(f"audit-{n}", **settings, forget=made_up_rows(n)) for n in (500, 5000))
    detail = f"{many:.0f} s for 5,000 facts against {few:.0f} s for 500, on a tiny model."
    yield at_most("an audit's time with ten times the facts", many / few, 10, detail)


if __name__ == "__main__":
    silence_libraries()
    run_sections([against_the_release, by_facts])
