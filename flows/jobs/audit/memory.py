"""Whether a run will fit in its device's memory and, if not, which settings would make it."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import AutoConfig

from mansu.jobs.audit.config import AssessedConfig
from mansu.jobs.forget.config import ForgetConfig
from mansu.loading import build_config
from mansu_core.data.prompts import Codec, Scoring
from mansu_core.data.rows import Row
from mansu_core.errors import InputError
from mansu_core.evaluation.wordings import answer_span
from mansu_core.models.model import Model
from mansu_core.models.tracing import skeleton
from mansu_core.unlearn.memory_estimate import MemoryEstimate

SAMPLE_ROWS = 100
Config = AssessedConfig | ForgetConfig


def row_lengths(codec: Codec, rows: Sequence[Row], scoring: Scoring) -> tuple[int, int]:
    """The mean tokens of a row, and of its answer."""
    spans = [answer_span(codec, row, scoring) for row in random.Random(0).sample(rows, min(SAMPLE_ROWS, len(rows)))]
    return round(fmean(len(span.inputs) for span in spans)), round(fmean(len(span.target) for span in spans))


@dataclass
class MemoryCheck:
    #: Only its config.json is read.
    folder: Path
    on_gpu: bool
    lengths: tuple[int, int]
    #: Whether the forget rows have choices, and are not free-form.
    facts: bool = False

    def __post_init__(self) -> None:
        config = AutoConfig.from_pretrained(self.folder)
        self.stored, self.model = (config.dtype or torch.float32).itemsize, Model(skeleton(config))

    def estimate(self, config: Config) -> MemoryEstimate:
        compute = 2 if config.compute_dtype == "bfloat16" or (config.compute_dtype == "auto" and self.on_gpu) else 4
        return MemoryEstimate(self.model, self.on_gpu, compute, self.stored, config.resources, *self.lengths)

    def phases(self, config: Config) -> dict[str, float]:
        """In GB."""
        return {name: size / 1e9 for name, size in self.estimates(config, self.estimate(config)).items()}

    def estimates(self, config: Any, estimate: MemoryEstimate) -> dict[str, float]:
        return estimate.testing()

    def savings(self, config: Any) -> Iterator[tuple[str, Any]]:
        """The settings that save memory. Those that change results least come first."""
        yield "resources.checkpointing", True
        yield "resources.micro_batch", min(256, config.resources.micro_batch or 256)
        yield "compute_dtype", "bfloat16"

    def peak(self, config: Config, changes: dict[str, Any]) -> float:
        return max(self.phases(build_config(type(config), config, changes)).values())

    def check(self, config: Config, memory: float) -> None:
        phase, size = max(self.phases(config).items(), key=lambda entry: entry[1])
        if size <= memory:
            return
        changes = self._remedy(config, memory)
        flags = " ".join(f"--set {key}={str(value).lower()}" for key, value in changes.items())
        smallest = self.peak(config, changes)
        advice = (
            f"With `{flags}` it would need about {smallest:.1f} GB."
            if smallest <= memory
            else f"No setting brings it below {smallest:.1f} GB: use a larger device, or a smaller model or method."
        )
        raise InputError(
            f"The run would need about {size:.1f} GB for {phase}, and the {'GPU' if self.on_gpu else 'machine'} has "
            f"{memory:.1f} GB. {advice} To try it as it is, raise `resources.memory_gb`."
        )

    def _remedy(self, config: Config, memory: float) -> dict[str, Any]:
        """The mildest changes that fit, without any that turn out not to be needed. Or all of them, if none do."""
        changes: dict[str, Any] = {}
        for key, value in self.savings(config):
            changes[key] = value
            if self.peak(config, changes) <= memory:
                break
        for key in reversed(list(changes)):
            if self.peak(config, fewer := {k: v for k, v in changes.items() if k != key}) <= memory:
                changes = fewer
        return changes
