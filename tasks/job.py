"""What every step needs to know: where the store and the model are, and where to compute."""

from dataclasses import dataclass
from typing import Any

from mansu_core.checkpoint import Checkpoint
from mansu_core.model import Model, load_model
from mansu_core.prompts import Codec, load_codec
from mansu_tasks.store import Store


@dataclass(frozen=True)
class Job:
    store: Store
    checkpoint: Checkpoint
    device: str
    compute_dtype: str

    def identity(self) -> dict[str, Any]:
        """The part of a job that can change a result."""
        return {"model": self.checkpoint.digest, "device": self.device.split(":")[0], "compute": self.compute_dtype}

    def load(self) -> tuple[Model, Codec]:
        """A fresh model, which the step may overwrite."""
        model = load_model(self.checkpoint.folder, self.device, self.compute_dtype, self.checkpoint.pickled)
        return model, load_codec(self.checkpoint.folder)
