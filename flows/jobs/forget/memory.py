"""What a deletion's rebuild or edit adds to the memory that its tests need."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from mansu.jobs.audit.memory import SAMPLE_ROWS, MemoryCheck
from mansu.jobs.forget.config import ForgetConfig
from mansu_core.data.prompts import Codec, Prompt
from mansu_core.deletion.case import Case
from mansu_core.deletion.editing import edited_matrices
from mansu_core.unlearn.memory_estimate import MemoryEstimate

#: What makes the model. What the user's own `command` needs is not known.
Way = Literal["weights", "adapter", "command", "edit"]


def way_of(config: ForgetConfig, rebuilt: bool, lora: bool) -> Way:
    return "edit" if not rebuilt else "command" if config.train else "adapter" if lora else "weights"


def record_length(codec: Codec, case: Case) -> int:
    """The mean tokens up to the end of a value."""
    contexts = [case.contexts(entry)[0] for entry in case.forget + case.kept_sample(SAMPLE_ROWS, 0)]
    return round(fmean([len(codec.encode(Prompt(f"{each.prefix} {each.value}"))) for each in contexts] or [1]))


@dataclass
class DeletionMemoryCheck(MemoryCheck):
    way: Way = "edit"

    def estimates(self, config: ForgetConfig, estimate: MemoryEstimate) -> dict[str, float]:
        phases = {name: size for name, size in estimate.testing().items() if name != "attribution"}
        if self.way == "edit":
            names = edited_matrices(self.model, config.edit.layers)
            return phases | estimate.training(names, True, True, False, config.edit.batch_size)
        return phases | (estimate.fine_tuning(self.way == "adapter") if self.way != "command" else {})

    def savings(self, config: ForgetConfig) -> Iterator[tuple[str, Any]]:
        yield from super().savings(config)
        yield from (("edit.layers", count) for count in range(config.edit.layers - 1, 0, -1) if self.way == "edit")
