"""benchmarks/results.json and its table in docs/results.md, filled a section at a time."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from running import HERE, markdown, rewrite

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


def record(line: Line) -> None:
    """Other lines are left as they are."""
    line |= {"cpu": torch.cpu.get_capabilities()["cpu_name"], "threads": torch.get_num_threads()}
    earlier = json.loads(RESULTS.read_text()) if RESULTS.exists() else []
    lines = list({each["name"]: each for each in (*earlier, line)}.values())
    RESULTS.write_text(json.dumps(lines, indent=1) + "\n")
    rows = [
        [
            each["name"],
            f"{each['ratio']:g}",
            f"{each['target']:g}, {'met' if each['met'] else '**missed**'}",
            each["detail"],
            f"{each['cpu']} × {each['threads']}",
        ]
        for each in lines
    ]
    rewrite("ratios", markdown(["", "Ratio", "Target", "", "CPU × threads"], *rows))


def run_sections(sections: Sequence[Callable[[], Iterable[Line]]]) -> None:
    """Those named on the command line, or all."""
    named = {section.__name__: section for section in sections}
    for name in sys.argv[1:] or named:
        for line in named[name]():
            print(
                f"{line['name']}: {line['ratio']} ({'met' if line['met'] else 'MISSED'}). {line['detail']}", flush=True
            )
            record(line)
