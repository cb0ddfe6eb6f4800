"""The settings of a fine-tuning run."""

from typing import Annotated, Literal

from pydantic import Field

from mansu_core.settings import Count, Fraction, Positive, Settings, Several, Weight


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


class TeachSettings(Settings):
    #: What the model learns beside the forget rows, and all that the reference learns.
    rows: Several[str] = ()
    epochs: Annotated[int, Field(ge=0)] = 0
    learning_rate: Positive = 1e-5
    batch_size: Count = 16
    lora_rank: Count | None = None
