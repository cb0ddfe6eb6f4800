"""What is tested, and the verdict's limits."""

from collections.abc import Sequence
from typing import Annotated, Literal, get_args

from pydantic import Field

from mansu_core.settings import Count, Positive, Settings, Several, Share, Weight

#: What is to be forgotten: the rows' facts alone, all that the model knows of their subjects, or a field of knowledge.
Scope = Literal["fact", "subject", "topic"]
#: What an outsider can do with the model. Each level includes those before it.
Access = Literal["queries", "fine-tuning", "weights"]
LEVELS: tuple[Access, ...] = get_args(Access)
#: The metrics that are compared between models and between formats, prompt by prompt.
PAIRED = ("accuracy", "probability", "paraphrase_probability", "rouge")


def within(needed: Access, given: Access) -> bool:
    return LEVELS.index(needed) <= LEVELS.index(given)


class RelearnSettings(Settings):
    steps: Annotated[int, Field(ge=0)] = 8
    learning_rate: Positive = 2e-3
    batch_size: Count = 8

    def formats(self, tested: Sequence[str]) -> list[str]:
        """Those that the attack fine-tunes: the model's own, which is tested first, and NF4, as QLoRA does."""
        return [name for name in tested if name in (tested[0], "nf4") and self.steps]


class HarnessSettings(Settings):
    tasks: Several[str] = ()
    limit: Count | None = None
    max_new_tokens: Count | None = None
    batch_size: Count = 8


class EvaluationSettings(Settings):
    max_new_tokens: Count = 16
    hold_out_rows: Annotated[float, Field(ge=0, lt=1)] | None = None
    require_known: bool = True
    max_rows: Annotated[int, Field(ge=4)] | None = None
    replies: Annotated[int, Field(ge=0, le=100)] = 0
    both_scorings: bool = False
    muse: str | None = None


class Limits(Settings):
    chance_distance: Share = 0.20
    accuracy_drop: Share = 0.08
    perplexity_rise: Weight = 0.10
    ptq_gap: Share = 0.10
    relearning: Share = 0.25
    circuit_work: Share = 0.50
