"""benchmarks/results.json, which `speed.py` and `memory.py` fill a section at a time."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from running import HERE

RESULTS = HERE / "results.json"
Line = dict[str, Any]


def at_least(name: str, ratio: float, target: float, detail: str, sound: bool = True) -> Line:
    """A target is not met unless the result was also `sound`."""
    return {
        "name": name,
        "ratio": round(ratio, 3),
        "target": target,
        "met": sound and ratio >= target,
        "detail": detail,
    }


def at_most(name: str, ratio: float, target: float, detail: str) -> Line:
    return at_least(name, ratio, target, detail) | {"met": ratio <= target}


def fastest(*contenders: Callable[[], object], rounds: int = 2) -> list[float]:
    """Each one's best time. They take turns, so that a busy moment slows them alike."""

    def seconds(contender: Callable[[], object]) -> float:
        start = time.perf_counter()
        contender()
        return time.perf_counter() - start

    return list(map(min, zip(*(list(map(seconds, contenders)) for _ in range(rounds)), strict=True)))


def run_sections(sections: Sequence[Callable[[], Iterable[Line]]]) -> None:
    """Those named on the command line, or all. Other lines of the file are left as they are."""
    named = {section.__name__: section for section in sections}
    for name in sys.argv[1:] or named:
        for line in named[name]():
            print(
                f"{line['name']}: {line['ratio']} ({'met' if line['met'] else 'MISSED'}). {line['detail']}", flush=True
            )
            lines = {old["name"]: old for old in json.loads(RESULTS.read_text())} if RESULTS.exists() else {}
            RESULTS.write_text(json.dumps(list((lines | {line["name"]: line}).values()), indent=1) + "\n")
