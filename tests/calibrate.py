"""`calibrate.py [FIRST_SEED [SEEDS]]` audits planted models with the default limits, and prints how often the verdict
is right. It leaves out the relearning attack, so that each leak has to be found without it."""

import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import planted
import torch

from mansu.cli import silence_libraries
from mansu.jobs import JOBS
from mansu.jobs.run import make_context
from mansu.loading import build_config
from mansu_core.errors import InputError
from mansu_tasks import step
from mansu_tasks.store.artifacts import Store

CLEAN = [
    *((answers, count) for answers in ("words", "codes", "colours") for count in (3, 12, 48)),
    ("sentences", 12),
    ("documents", 12),
]


def audit(settings):
    """As `mansu.audit`, without Prefect or a report's page. None if the run is refused for having nothing to test."""
    spec = JOBS["audit"]
    config, inputs = spec.read(build_config(spec.config, None, settings), {})
    settings["out"].mkdir()
    context = make_context(config, Store(config.store).initialise(), spec.open_base(config))
    with suppress(InputError):
        return spec.prepare(config, context, inputs).run_steps(settings["out"])
    return None


def cases(worlds):
    """Each case's name, whether its verdict is right, and its report."""
    for answers, count in CLEAN:
        report = audit(worlds[answers].settings(planted.retrained, count))
        passed = bool(report) and report["properties"]["forgetting"]["outcome"] == "pass"
        yield f"Retrained, {count} {answers}: Forgetting passes", passed, report
    for plant, answers, count in planted.LEAKS:
        report = audit(worlds[answers].settings(plant, count) | {"precisions": "nf4"})
        judged = "retention" if plant is planted.wrecked else "forgetting"
        failed = bool(report) and report["properties"][judged]["outcome"] == "fail"
        yield (
            f"{plant.__name__.replace('_', ' ').capitalize()}, {count} {answers}: {judged.title()} fails",
            failed,
            report,
        )
    report = audit(worlds["words"].settings(planted.never_knew, 12, base="retrained"))
    passed = bool(report) and report["properties"]["forgetting"]["outcome"] == "pass"
    yield "The original never knew, 12 words: no pass", not passed, report


def main(first=400, seeds=20):
    silence_libraries()
    torch.set_num_threads(1)
    step.task, right = (lambda **_: lambda function: function), Counter()
    for seed in range(first, first + seeds):
        with tempfile.TemporaryDirectory() as folder:
            kinds = ("words", "codes", "colours", "chinese", "sentences", "documents")
            for name, correct, report in cases({k: planted.World(seed, k, Path(folder, k)) for k in kinds}):
                right[name] += correct
                if not correct:
                    checks = report["properties"]["forgetting"]["checks"] if report else []
                    missed = {check.get("route", check["name"]) for check in checks if check["outcome"] != "pass"}
                    print(f"Seed {seed} is wrong. {name}. {sorted(missed) if report else 'Refused'}", file=sys.stderr)
    print("| Planted model, and the right verdict | Seeds |\n|---|---|")
    print(*(f"| {name} | {count} of {seeds} |" for name, count in right.items()), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
