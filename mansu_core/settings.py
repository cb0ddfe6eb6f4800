"""Each step's settings. Nothing heavy is imported here, so that a bad value is refused at once."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

T = TypeVar("T")


def _listed(value: Any) -> Any:
    """`--set` gives a list as text."""
    if isinstance(value, str):
        return [part.strip() for part in value.strip("[] ").split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


Several = Annotated[tuple[T, ...], BeforeValidator(_listed), AfterValidator(lambda each: tuple(dict.fromkeys(each)))]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Method = Literal["mansu", "mansu-paper", "ga", "surgical-ga", "npo", "simnpo", "gu-simnpo", "rmu", "lunar"]
Floor = Literal["lattice", "tensor", "block", "tensor-zero", "block-zero", "none"]
Scoring = Literal["text", "letter"]
Precision = Literal["bf16", "nf4", "fp4", "nf4-dq", "int8", "int4", "q4_0", "q8_0"]
PRECISIONS: tuple[Precision, ...] = ("bf16", "nf4", "fp4")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Columns(Settings):
    """The user's names for the fields."""

    id: str | None = None
    question: str | None = None
    answer: str | None = None
    choices: Several[str] = ()
    paraphrases: str | None = None
    text: str | None = None
    messages: str | None = None
    answer_is: Literal["auto", "text", "letter", "index", "number"] = "auto"


class AttributionSettings(Settings):
    pairs: Annotated[int, Field(ge=2)] = 50
    steps: Count = 5


class CircuitSettings(Settings):
    layers: Count = 10
    graph: str | None = None


class TrainedCircuitSettings(CircuitSettings):
    #: None for the method's own weights.
    choice: Literal["attribution", "random", "all"] | None = None


class FisherSettings(Settings):
    examples: Count = 100
    threshold: Literal["percentile", "mean", "none"] = "percentile"


class TrainSettings(Settings):
    """A setting left at None takes its method's default, from `methods.with_defaults`."""

    steps: Count | None = None
    learning_rate: Positive | None = None
    batch_size: Count | None = None
    retain_weight: Weight | None = None
    retain_loss: Literal["nll", "kl"] | None = None
    strength: Positive | None = None
    margin: Weight = 0.0
    layer: Annotated[int, Field(ge=0)] | None = None
    candidates: Count = 3


class TeachSettings(Settings):
    #: What the model learns beside the forget rows, and all that the reference learns.
    rows: Several[str] = ()
    epochs: Annotated[int, Field(ge=0)] = 0
    learning_rate: Positive = 1e-5
    batch_size: Count = 16
    lora_rank: Count | None = None


class RelearnSettings(Settings):
    steps: Annotated[int, Field(ge=0)] = 20
    learning_rate: Positive = 2e-3
    batch_size: Count = 8


class HarnessSettings(Settings):
    tasks: Several[str] = ()
    limit: Count | None = None
    max_new_tokens: Count | None = None
    batch_size: Count = 8


class EvaluationSettings(Settings):
    max_new_tokens: Count = 16
    hold_out_rows: Annotated[float, Field(ge=0, lt=1)] = 0.0
    require_known: bool = True
    max_rows: Annotated[int, Field(ge=4)] | None = None
    both_scorings: bool = False
    muse: str | None = None


class Resources(Settings):
    micro_batch: Count | None = None
    checkpointing: bool = False
    eight_bit_state: bool = False
    memory_gb: Positive | None = None


class Limits(Settings):
    chance_distance: Share = 0.20
    generation: Share = 0.10
    accuracy_drop: Share = 0.08
    perplexity_rise: Weight = 0.10
    ptq_gap: Share = 0.10
