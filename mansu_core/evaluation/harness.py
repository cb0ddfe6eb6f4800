"""Runs lm-evaluation-harness's tasks on a model that is already loaded and quantized."""

import difflib
import hashlib
import json
import logging
import math
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

from mansu_core.data.reading.data_sets import local_copy
from mansu_core.errors import InputError, MansuError
from mansu_core.evaluation.settings import HarnessSettings
from mansu_core.scratch import scratch_folder

if TYPE_CHECKING:
    from mansu_core.data.prompts import Codec
    from mansu_core.models.model import Model


#: The harness's own default.
DEFAULT_REPLY = 256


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


def tasks_checksum(tasks: Sequence[str], instructions: list[dict[str, Any]] | None) -> str:
    """Of the tasks' rows and the harness's release, which stands for their definitions."""
    with scratch_folder() as scratch:
        return _checksum(_load(tasks, instructions, scratch))


def longest_reply(tasks: Sequence[str], instructions: list[dict[str, Any]] | None) -> int:
    """The most tokens that any of the tasks generates, or 0 if they only score."""
    with scratch_folder() as scratch:
        configs = [task.config for task in _load(tasks, instructions, scratch)["tasks"].values()]
    asked = [config.generation_kwargs or {} for config in configs if config.output_type == "generate_until"]
    return max((int(own.get("max_gen_toks") or own.get("max_new_tokens") or DEFAULT_REPLY) for own in asked), default=0)


def _load(tasks: Sequence[str], instructions: list[dict[str, Any]] | None, scratch: Path) -> Any:
    try:
        loaded = _manager().load([specification(task, instructions, scratch) for task in tasks])
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        # Only an error about a file or a module is known to quote no row.
        cause = str(error).strip().partition("\n")[0][:300] if isinstance(error, OSError | ImportError) else ""
        raise InputError(
            f"lm-evaluation-harness cannot load {', '.join(tasks)}: {cause or type(error).__name__}"
        ) from None
    if any(getattr(task, "UNSAFE_CODE", False) for task in loaded["tasks"].values()):
        raise InputError("One of `harness.tasks` runs the code that a model writes, which mansu does not allow.")
    return loaded


def _checksum(loaded: Any) -> str:
    digest = hashlib.sha256(version("lm_eval").encode())
    for name, task in sorted(loaded["tasks"].items()):
        shots = task.fewshot_docs() if task.config.num_fewshot else None
        for row in chain([name], task.eval_docs, shots or ()):
            digest.update(json.dumps(row, sort_keys=True, default=str).encode())
    return digest.hexdigest()


def run_tasks(
    model: "Model", codec: "Codec", settings: HarnessSettings, instructions: list[dict[str, Any]] | None, checksum: str
) -> list[dict[str, Any]]:
    """A line for each task's each metric. `instructions` stand in for IFEval's own."""
    from lm_eval import simple_evaluate
    from lm_eval.models.huggingface import HFLM

    with scratch_folder() as scratch:
        if _checksum(loaded := _load(settings.tasks, instructions, scratch)) != checksum:
            raise MansuError(
                "The harness's tasks are not those that were read when the run or its sweep began. "
                "Check $MANSU_DATA and the release of lm-evaluation-harness, and run it again."
            )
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
    # A group's own metrics stand for its members'. A tag has none.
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


def _lines(task: str, metrics: dict[str, Any], count: int) -> list[dict[str, Any]]:
    from mansu_core.evaluation.statistics import CONFIDENCE

    lines = []
    for key, value in metrics.items():
        metric, comma, chosen_by = key.partition(",")
        if comma and not metric.endswith("_stderr") and isinstance(value, int | float) and math.isfinite(value):
            error = metrics.get(f"{metric}_stderr,{chosen_by}")
            reach = (
                NormalDist().inv_cdf(CONFIDENCE) * error if isinstance(error, float) and math.isfinite(error) else 0.0
            )
            name = metric if chosen_by == "none" else f"{metric}_{chosen_by}"
            bounds = {"value": float(value), "low": value - reach, "high": value + reach, "n": count}
            lines.append({"set": task, "metric": name, **bounds})
    return lines
