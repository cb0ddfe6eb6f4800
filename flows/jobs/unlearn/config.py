"""The keys of `unlearn`."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from mansu.config import Sources
from mansu.jobs.audit.config import AssessedConfig
from mansu_core.circuits.settings import FisherSettings, TrainedCircuitSettings
from mansu_core.data.rows import Row
from mansu_core.finetune.settings import TeachSettings
from mansu_core.quantization.settings import Floor
from mansu_core.unlearn.method import TrainSettings
from mansu_core.unlearn.own_method import find_method


class UnlearnConfig(AssessedConfig):
    """Every key is described in docs/reference.md."""

    method: str = "mansu"
    train_retain: Sources | None = None
    floor: Floor | None = None
    trials: Annotated[int, Field(ge=1, le=20)] = 1
    guard_utility: bool = True
    dry_run: bool = False
    circuit: TrainedCircuitSettings = TrainedCircuitSettings()
    fisher: FisherSettings = FisherSettings()
    train: TrainSettings = TrainSettings()
    teach: TeachSettings = TeachSettings()

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        method, train = find_method(self.method), self.train
        unused = {
            "retain_loss": train.retain_loss and not method.defaults.retain_loss,
            "strength": train.strength and not method.defaults.strength,
            "augment": train.augment is not None and method.augmented,
            "retain_weight": train.retain_weight and method.plain_descent,
            "margin": train.margin and "margin" not in method.keys,
            "layer": train.layer is not None and ("layer" not in method.keys or self.circuit.choice),
        }
        for key in (key for key, given in unused.items() if given):
            raise ValueError(f"`train.{key}` has no effect on the method `{self.method}` as it is set up")
        if self.forget_test and not self.forget:
            raise ValueError("`forget_test` is never trained on. Give a corpus with --forget, or the exam in its place")
        if self.teach.epochs and not self.forget:
            raise ValueError("`teach.epochs` needs `forget` rows to teach")
        if method.projection and train.retain_weight == 0:
            raise ValueError(f"`{self.method}` needs retain gradients, so `train.retain_weight` cannot be 0")
        return self

    @property
    def chosen_floor(self) -> Floor:
        return self.floor or find_method(self.method).defaults.floor

    def with_defaults(self, forget: Sequence[Row]) -> Self:
        scoped = self.with_scope(forget)
        train = find_method(self.method).settings(self.train, self.chosen_floor, forget, scoped.scope)
        return scoped.model_copy(update={"train": train, "floor": self.chosen_floor})
