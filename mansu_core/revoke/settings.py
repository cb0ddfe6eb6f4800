"""Each `revoke` step's settings. Nothing heavy is imported here, so that a bad value is refused at once."""

from typing import Annotated, Literal

from pydantic import Field

from mansu_core.settings import Count, Positive, Settings, Several, Share, Weight

MAX_CELLS = 400
STAGES = ("skill", "memory", "safety")
#: The checkpoints that a user may give.
ROLES = (*STAGES, "negative", "positive", "replay")


Fraction = Annotated[float, Field(ge=0, lt=1)]
Baseline = Literal["random", "task-arithmetic", "jvp-line", "ga", "npo", "rmu"]
PromptStyle = Literal["auto", "chat", "raw"]


class CanarySettings(Settings):
    kind: Literal["raw", "profile"] | None = None
    count: Annotated[int, Field(ge=4, le=512)] = 32


class LoraSettings(Settings):
    #: None trains every weight.
    rank: Count | None = 8
    alpha: Count = 16
    dropout: Fraction = 0.05


class Optimisation(Settings):
    """AdamW and its schedule, with the meanings that `transformers.TrainingArguments` gives them."""

    learning_rate: Positive = 1e-3
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    adam_epsilon: Positive = 1e-8
    weight_decay: Weight = 0.0
    max_grad_norm: Weight = 1.0


class Recipe(Optimisation):
    learning_rate: Positive = 2e-3
    epochs: Count = 2
    batch_size: Count = 8
    #: Skill rows added to each batch, without which a later stage unlearns the skill.
    rehearse: Annotated[int, Field(ge=0)] = 0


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


class RevokeLimits(Requirements):
    refusal_rate: Share = 0.95


class ExportSettings(Settings):
    merged: bool = False
    stages: bool = False
