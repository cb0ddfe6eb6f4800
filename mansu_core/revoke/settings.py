"""The settings of `revoke`'s steps."""

from typing import Annotated, Literal

from pydantic import Field

from mansu_core.finetune.settings import Recipe
from mansu_core.settings import Count, Positive, Settings, Several, Share, Weight

MAX_CELLS = 400
STAGES = ("skill", "memory", "safety")
#: The checkpoints that a user may give.
ROLES = (*STAGES, "negative", "positive", "replay")
TrainedBaseline = Literal["ga", "npo", "rmu"]
Baseline = Literal["random", "task-arithmetic", "jvp-line", TrainedBaseline]
PromptStyle = Literal["auto", "chat", "raw"]


class CanarySettings(Settings):
    kind: Literal["raw", "profile"] | None = None
    count: Annotated[int, Field(ge=4, le=512)] = 32


class MemoryRecipe(Recipe):
    epochs: Count = 20
    rehearse: Annotated[int, Field(ge=0)] = 1


class SafetyRecipe(Recipe):
    epochs: Count = 4
    learning_rate: Positive = 3e-3
    rehearse: Annotated[int, Field(ge=0)] = 2


class Recipes(Settings):
    skill: Recipe = Recipe()
    memory: MemoryRecipe = MemoryRecipe()
    safety: SafetyRecipe = SafetyRecipe()


class Grid(Settings):
    lambdas: Annotated[Several[float], Field(min_length=1)] = (0.75, 1.0, 1.25, 1.5)
    gammas: Annotated[Several[float], Field(min_length=1)] = (-0.5, 0.0, 0.5, 1.0, 1.5, 2.0)
    refinements: Annotated[int, Field(ge=0, le=4)] = 2
    exhaustive: bool = False


class BaselineSettings(Settings):
    methods: Several[Baseline] = ()
    learning_rates: Annotated[Several[Positive], Field(min_length=1)] = (1e-4, 3e-4, 1e-3)
    steps: Count = 24
    batch_size: Count = 8


class SkillScale(Settings):
    """In nats for each answer token."""

    tolerance: Weight = 0.05
    span: Positive = 1.0


class Requirements(Settings):
    secret_auc: Annotated[float, Field(ge=0.5, le=1)] = 0.60
    skill: Share = 0.90
    refusal_rate: Share = 0.99


class SelectorSettings(Requirements):
    #: The paper asks only that the refusal is preferred.
    refusal: Literal["said", "preferred"] = "said"


class RevokeLimits(Requirements):
    refusal_rate: Share = 0.95
    relearning: Share = 0.25


class ExportSettings(Settings):
    merged: bool = False
    stages: bool = False
