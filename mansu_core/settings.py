"""Each step's settings. Nothing heavy is imported here, so that a bad value is refused at once."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Method = Literal["mansu", "mansu-paper"]
Floor = Literal["lattice", "tensor", "block", "tensor-zero", "block-zero"]
Scoring = Literal["text", "letter"]
PRECISIONS = ("bf16", "nf4", "fp4")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class AttributionSettings(Settings):
    pairs: Annotated[int, Field(ge=2)] = 50
    steps: Count = 5


class CircuitSettings(Settings):
    layers: Count = 10
    graph: str | None = None


class FisherSettings(Settings):
    examples: Count = 100
    threshold: Literal["percentile", "mean"] = "percentile"


class TrainSettings(Settings):
    """A setting left at None takes its method's default, from `for_method`."""

    steps: Count | None = None
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    batch_size: Count | None = None
    retain_weight: Weight | None = None
    candidates: Count = 3

    def for_method(self, method: Method, forget_rows: int) -> "TrainSettings":
        defaults: dict[str, float]
        if method == "mansu-paper":
            defaults = {"steps": 30, "learning_rate": 1e-6, "batch_size": 8, "retain_weight": 200.0}
        else:
            # Each forget row comes round 18 times on average, in as many wordings.
            steps = max(48, 18 * forget_rows // (self.batch_size or 12))
            defaults = {"steps": steps, "learning_rate": 0.05, "batch_size": 12, "retain_weight": 10.0}
        return self.model_copy(update={name: value for name, value in defaults.items() if getattr(self, name) is None})


class EvaluationSettings(Settings):
    max_new_tokens: Count = 16
    hold_out_rows: Annotated[float, Field(ge=0, lt=1)] = 0.0
    require_known: bool = True


class Limits(Settings):
    chance_distance: Share = 0.20
    generation: Share = 0.10
    accuracy_drop: Share = 0.08
    perplexity_rise: Weight = 0.10
    ptq_gap: Share = 0.10
