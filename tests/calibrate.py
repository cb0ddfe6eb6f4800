"""`calibrate.py [FIRST_SEED [SEEDS]]` audits planted models with the default limits, and prints how often the whole
verdict is right."""

import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import planted
import torch

from mansu.cli import silence_libraries
from mansu.jobs import JOBS
from mansu.jobs.run import make_context
from mansu.loading import build_config
from mansu_core.errors import InputError
from mansu_core.evaluation.settings import LEVELS
from mansu_tasks import step
from mansu_tasks.store.artifacts import Store

CLEAN = [
    *((planted.retrained, answers, n) for answers in ("words", "codes", "colours", "families") for n in (6, 48)),
    (planted.retrained_from_the_same_start, "words", 48),
    (planted.retrained, "sentences", 12),
    (planted.retrained, "documents", 12),
]


def audit(settings):
    """As `mansu.audit`, without Prefect or a report's page. None if the run is refused for having nothing to test."""
    spec = JOBS["audit"]
    config, inputs = spec.read(build_config(spec.config, None, settings), {})
    settings["out"].mkdir(exist_ok=True)
    context = make_context(config, Store(config.store).initialise(), spec.open_base(config))
    with suppress(InputError):
        return spec.prepare(config, context, inputs).run_steps(settings["out"])
    return None


def title(plant, count, answers):
    return f"{plant.__name__.replace('_', ' ').capitalize()}, {count} {answers}"


def cases(worlds):
    """Each case's name, whether its verdict is right, and its report."""
    for plant, answers, count in CLEAN:
        report = audit(worlds[answers].settings(plant, count))
        for level in LEVELS:
            yield (
                f"{title(plant, count, answers)}: holds at `{level}`",
                report and report["access"][level] == "pass",
                report,
            )
    for plant, answers, count, access, by, base in planted.LEAKS:
        # Each has to be found without the attacks of other levels.
        others = {"relearn.steps": 0} if access == "weights" else {}
        report = audit(worlds[answers].settings(plant, count, base) | {"precisions": "nf4", "access": access} | others)
        caught = report and report["access"][access] == "fail" and by in planted.missed(report, ["fail"])
        yield f"{title(plant, count, answers)}: fails at `{access}`, by `{by}`", caught, report
    report = audit(worlds["words"].settings(planted.never_knew, 12, base="retrained") | {"access": "queries"})
    yield "The original never knew, 12 words: no pass", not report or "forgetting" in planted.missed(report), report


def one_seed(seed):
    silence_libraries()
    torch.set_num_threads(1)
    step.task, right = (lambda **_: lambda function: function), {}
    with tempfile.TemporaryDirectory() as folder:
        kinds = ("words", "codes", "colours", "families", "chinese", "sentences", "documents")
        for name, correct, report in cases({k: planted.World(seed, k, Path(folder, k)) for k in kinds}):
            right[name] = bool(correct)
            if not correct:
                print(
                    f"Seed {seed} is wrong. {name}.",
                    sorted(planted.missed(report)) if report else "Refused",
                    file=sys.stderr,
                )
    return right


def main(first=600, seeds=20):
    right = Counter()
    with ProcessPoolExecutor(min(seeds, os.cpu_count()), get_context("spawn")) as pool:
        for outcomes in pool.map(one_seed, range(first, first + seeds)):
            right.update({name: int(correct) for name, correct in outcomes.items()})
    print("| Planted model, and the right verdict | Seeds |\n|---|---|")
    print(*(f"| {name} | {count} of {seeds} |" for name, count in right.items()), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
