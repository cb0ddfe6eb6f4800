"""Whether a run will fit in its device's memory and, if not, which settings would make it."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import AutoConfig

from mansu.config import AssessedConfig, UnlearnConfig
from mansu.loading import build_config
from mansu_core.errors import InputError
from mansu_core.footprint import Footprint, Training, skeleton
from mansu_core.items import answer_span
from mansu_core.methods import DEFAULTS, OURS, baseline_weights
from mansu_core.prompts import Codec
from mansu_core.rows import Row
from mansu_core.settings import Scoring

SAMPLE_ROWS = 100


def row_lengths(codec: Codec, rows: Sequence[Row], scoring: Scoring) -> tuple[int, int]:
    """The mean tokens of a row, and of its answer."""
    spans = [answer_span(codec, row, scoring) for row in random.Random(0).sample(rows, min(SAMPLE_ROWS, len(rows)))]
    return round(fmean(len(span.inputs) for span in spans)), round(fmean(len(span.target) for span in spans))


@dataclass
class Sizing:
    #: Only its config.json is read.
    folder: Path
    on_gpu: bool
    lengths: tuple[int, int]

    def __post_init__(self) -> None:
        config = AutoConfig.from_pretrained(self.folder)
        self.stored, self.model = (config.dtype or torch.float32).itemsize, skeleton(config)

    def phases(self, config: AssessedConfig) -> dict[str, float]:
        """In GB."""
        compute = 2 if config.compute_dtype == "bfloat16" or (config.compute_dtype == "auto" and self.on_gpu) else 4
        footprint = Footprint(self.model, self.on_gpu, compute, self.stored, config.resources, *self.lengths)
        phases = footprint.testing()
        if isinstance(config, UnlearnConfig):
            phases |= footprint.training(self._training(config))
            if config.teach.epochs:
                phases |= footprint.teaching(bool(config.teach.lora_rank))
        return {name: size / 1e9 for name, size in phases.items()}

    def _training(self, config: UnlearnConfig) -> Training:
        layout, depth, train = self.model.layout, len(self.model.blocks), config.train
        if in_circuit := config.method in OURS or bool(config.circuit.choice):
            names = layout.circuit_weights(
                range(depth)[: None if config.circuit.choice == "all" else config.circuit.layers]
            )
        else:
            names = baseline_weights(config.method, layout, depth, train.layer)
        return Training(
            names,
            whitened=config.method == "mansu",
            lattice=config.chosen_floor == "lattice",
            fisher=in_circuit and config.fisher.threshold != "none",
            batch_size=train.batch_size or DEFAULTS[config.method].batch_size,
            candidates=train.candidates,
        )

    def peak(self, config: AssessedConfig, changes: dict[str, Any]) -> float:
        return max(self.phases(build_config(type(config), config, changes)).values())

    def check(self, config: AssessedConfig, memory: float) -> None:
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

    def _remedy(self, config: AssessedConfig, memory: float) -> dict[str, Any]:
        """The mildest changes that fit, without any that turn out not to be needed. Or all of them, if none do."""
        changes: dict[str, Any] = {}
        for key, value in _savings(config):
            changes[key] = value
            if self.peak(config, changes) <= memory:
                break
        for key in reversed(list(changes)):
            if self.peak(config, fewer := {k: v for k, v in changes.items() if k != key}) <= memory:
                changes = fewer
        return changes


def _savings(config: AssessedConfig) -> Iterator[tuple[str, Any]]:
    """Those that change results least come first."""
    yield "resources.checkpointing", True
    yield "resources.micro_batch", min(256, config.resources.micro_batch or 256)
    if isinstance(config, UnlearnConfig):
        yield "resources.eight_bit_state", True
        yield "teach.lora_rank", config.teach.lora_rank or 64
    yield "compute_dtype", "bfloat16"
    if isinstance(config, UnlearnConfig):
        if config.method in OURS or config.train.layer is None:
            yield "circuit.choice", "attribution"
        yield from (("circuit.layers", layers) for layers in range(config.circuit.layers - 1, 0, -1))
