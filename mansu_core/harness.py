"""lm-evaluation-harness's tasks, on a model that is already loaded and deployed."""

import difflib
import json
import logging
import math
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

from mansu_core.errors import InputError
from mansu_core.reading.sources import local_copy
from mansu_core.settings import HarnessSettings

if TYPE_CHECKING:
    from mansu_core.model import Model
    from mansu_core.prompts import Codec


@cache
def _manager() -> Any:
    if not find_spec("lm_eval"):
        raise InputError("IFEval and `harness.tasks` need lm-evaluation-harness: install mansu[harness].")
    from lm_eval.tasks import TaskManager

    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    return TaskManager()


def check_tasks(tasks: Sequence[str]) -> None:
    for task in tasks:
        if task not in _manager().all_tasks:
            near = difflib.get_close_matches(task, _manager().all_tasks, n=1)
            raise InputError(
                f"lm-evaluation-harness has no task `{task}`." + "".join(f" Did you mean `{n}`?" for n in near)
            )


def run_tasks(
    model: "Model", codec: "Codec", settings: HarnessSettings, instructions: list[dict[str, Any]] | None
) -> list[dict[str, Any]]:
    """A line for each task's each metric. `instructions` stand in for IFEval's own."""
    from lm_eval import simple_evaluate
    from lm_eval.models.huggingface import HFLM

    with tempfile.TemporaryDirectory() as scratch:
        tasks = [specification(task, instructions, Path(scratch)) for task in settings.tasks]
        try:
            loaded = _manager().load(tasks)
        except (OSError, ValueError, RuntimeError, ImportError) as error:
            cause = str(error).strip().splitlines()[0][:300]
            raise InputError(f"lm-evaluation-harness cannot load {', '.join(settings.tasks)}: {cause}") from None
        if any(getattr(task, "UNSAFE_CODE", False) for task in loaded["tasks"].values()):
            raise InputError("One of `harness.tasks` runs the code that a model writes, which mansu does not allow.")
        results = simple_evaluate(
            HFLM(model.hf, tokenizer=codec.tokenizer, batch_size=settings.batch_size),
            tasks=[loaded["groups"].get(task) or loaded["tasks"].get(task) or task for task in settings.tasks],
            task_manager=_manager(),
            limit=settings.limit,
            gen_kwargs={"max_gen_toks": settings.max_new_tokens} if settings.max_new_tokens else None,
            bootstrap_iters=1000,
            log_samples=False,
        )
    counts = {task: int(count["effective"]) for task, count in results["n-samples"].items()}
    # A group's own figures stand for its members'. A tag has none.
    shown = settings.tasks if set(settings.tasks) <= results["results"].keys() else results["results"]
    return [line for task in shown for line in _lines(task, results["results"][task], counts.get(task, 0))]


def specification(task: str, instructions: list[dict[str, Any]] | None, scratch: Path) -> str:
    """The task's name or, if its rows are on this machine, a definition that reads them there."""
    entry = _manager().task_index[task]
    repository = (entry.cfg or {}).get("dataset_path")
    folder = local_copy(repository) if isinstance(repository, str) else None
    if task == "ifeval" and instructions:
        (folder := scratch / "rows").mkdir()
        (folder / "train.jsonl").write_text("\n".join(map(json.dumps, instructions)))
    if not folder:
        return task
    rows = {"dataset_path": str(folder.resolve()), "dataset_kwargs": {"cache_dir": str(scratch / "cache")}}
    (path := scratch / f"{task}.yaml").write_text(json.dumps({"include": str(entry.yaml_path), "task": task, **rows}))
    return str(path)


def _lines(task: str, figures: dict[str, Any], count: int) -> list[dict[str, Any]]:
    from mansu_core.statistics import CONFIDENCE

    lines = []
    for key, value in figures.items():
        metric, comma, chosen_by = key.partition(",")
        if comma and not metric.endswith("_stderr") and isinstance(value, int | float) and math.isfinite(value):
            error = figures.get(f"{metric}_stderr,{chosen_by}")
            reach = (
                NormalDist().inv_cdf(CONFIDENCE) * error if isinstance(error, float) and math.isfinite(error) else 0.0
            )
            name = metric if chosen_by == "none" else f"{metric}_{chosen_by}"
            bounds = {"value": float(value), "low": value - reach, "high": value + reach, "n": count}
            lines.append({"set": task, "metric": name, **bounds})
    return lines
