"""What the benchmarks share: run the command, and write Markdown tables."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

HERE = Path(__file__).parent
OUT = HERE.parent / "out" / "results"
Report = dict[str, Any]


def measured(job: str, name: str, *flags: str, **settings: object) -> Report:
    """The command as its own process. Adds its wall time and the peak memory of all its processes together."""
    settings = {"out": OUT / name, "store": OUT / "store", **settings}
    start, peak = time.perf_counter(), 0
    flags += tuple(f"--set={key}={value}" for key, value in settings.items())
    process = psutil.Popen([sys.executable, "-m", "mansu", job, *flags], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.2)
    if process.returncode not in (0, 3, 4):
        sys.exit(f"{name} ended with exit code {process.returncode}")
    report = json.loads((OUT / name / "report.json").read_text())
    return report | {"seconds": time.perf_counter() - start, "gigabytes": peak / 1e9}


def markdown(*lines: list[str]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (lines[0], ["---"] * len(lines[0]), *lines[1:]))


def table(title: str, *lines: list[str]) -> None:
    print(f"\n## {title}\n\n{markdown(*lines)}", flush=True)


def rewrite(block: str, text: str) -> None:
    """In docs/results.md, what stands between `<!-- BLOCK -->` and `<!-- end -->`."""
    path, marked = HERE.parent / "docs" / "results.md", rf"(<!-- {block} -->\n).*?(<!-- end -->)"
    path.write_text(re.sub(marked, lambda found: f"{found[1]}{text}\n{found[2]}", path.read_text(), flags=re.S))
