"""What an unlearning method is: its settings and their defaults, the weights that it trains and its objective."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pydantic import Field

from mansu_core.data.prompts import Scoring
from mansu_core.data.rows import Row
from mansu_core.errors import InputError
from mansu_core.evaluation.settings import Scope
from mansu_core.lazy import deferred
from mansu_core.models.architectures import Layout
from mansu_core.quantization.settings import Floor
from mansu_core.settings import Count, Positive, Settings, Weight

if TYPE_CHECKING:
    from torch import Tensor

    from mansu_core.unlearn.objectives.base import Objective, Setup

#: The learning rate through the lattice floor, in bin widths, of a method that has no per-layer rates to slow it.
LATTICE_RATE = 0.01
#: What takes the place of epochs on a topic, whose corpus is a sample and need not be read to its end.
TOPIC_STEPS = 150
Weights = Callable[[Layout, int, int | None], list[str]]


class TrainSettings(Settings):
    """A setting left at None takes its method's default."""

    steps: Count | None = None
    learning_rate: Positive | None = None
    batch_size: Count | None = None
    retain_weight: Weight | None = None
    retain_loss: Literal["nll", "kl"] | None = None
    strength: Positive | None = None
    margin: Weight = 0.0
    layer: Annotated[int, Field(ge=0)] | None = None
    augment: bool | None = None
    candidates: Count = 3


class Defaults(NamedTuple):
    """A method refuses `train.retain_loss` and `train.strength` unless it has a default for them."""

    steps: int
    learning_rate: float
    batch_size: int
    retain_weight: float
    retain_loss: str | None = None
    strength: float | None = None
    floor: Floor = "none"


@dataclass(frozen=True)
class Method:
    name: str
    defaults: Defaults
    #: For most methods this is `from_loss(a function)`.
    objective: Callable[["Setup"], "Objective"]
    #: The matrices that it trains, given the layout, the depth and `train.layer`. None stands for the circuit's.
    weights: Weights | None = lambda layout, depth, _: layout.linear_weights(range(depth))
    #: Which of `train.margin` and `train.layer` it reads.
    keys: tuple[str, ...] = ()
    #: By default there are enough steps for each fact, or each free-form row, to be drawn this often.
    epochs: tuple[int, int] = (5, 5)
    #: Its defaults and epochs for facts, if they differ from those for free-form rows.
    for_facts: tuple[Defaults, int] | None = None
    #: Its defaults for `scope: topic`, if it then steers hidden states and does not train on its objective.
    steering: Defaults | None = None
    #: Its defaults for `scope: subject`, if it then overwrites hidden states and does not train on its objective.
    overwrite: Defaults | None = None
    #: Whether it always trains on paraphrases and anchors that the original model writes. Others need `train.augment`.
    augmented: bool = False
    #: Whether it whitens its gradients and gives each layer its own rate. Otherwise it uses AdamW.
    preconditioned: bool = False
    #: Whether it takes plain gradient steps in place of AdamW's.
    plain_descent: bool = False
    #: Whether attribution counts only the subject's tokens.
    at_subject: bool = True
    #: Whether it keeps the checkpoint with the lowest forget score in BF16, before any floor but the lattice.
    selects_before_floor: bool = False
    #: How it changes a matrix's forget gradient, given the retain gradient.
    projection: Callable[["Tensor", "Tensor"], "Tensor"] | None = None
    #: For the user's own method, the hash of its source. It is filled in when the method is imported.
    source: str = ""

    @property
    def digest(self) -> str:
        """How it enters a step's key. A built-in method's code is covered by the step's version."""
        return self.name + self.source

    def overwrites(self, scope: Scope) -> bool:
        return bool(self.overwrite) and scope == "subject"

    def steers(self, scope: Scope) -> bool:
        return bool(self.steering) and scope == "topic"

    def settings(
        self, given: TrainSettings, floor: Floor, forget: Sequence[Row], scope: Scope = "fact"
    ) -> TrainSettings:
        """The user's settings, with this method's defaults where they give none. Subjects may have no rows yet."""
        free_form = bool(forget) and forget[0].free_form
        usual = self.defaults, self.epochs[free_form]
        own, epochs = usual if free_form else self.for_facts or usual
        if scope == "topic":
            own, epochs = (
                self.steering or self.defaults._replace(steps=max(self.defaults.steps, TOPIC_STEPS * any(self.epochs))),
                0,
            )
        own = own._replace(steps=max(own.steps, epochs * len(forget) // (given.batch_size or own.batch_size)))
        own = self.overwrite if self.overwrite and self.overwrites(scope) else own
        if floor == "lattice" and not self.preconditioned:
            own = own._replace(learning_rate=LATTICE_RATE)
        return given.model_copy(update={k: v for k, v in own._asdict().items() if getattr(given, k, 0) is None})

    def own_weights(self, layout: Layout, depth: int, layer: int | None) -> list[str] | None:
        if layer is not None and layer >= depth:
            raise InputError(f"train.layer is {layer}, and the model's layers are 0 to {depth - 1}.")
        return self.weights(layout, depth, layer) if self.weights else None


@dataclass(frozen=True)
class TrainingPlan:
    method: Method
    #: The matrices that may move.
    names: list[str]
    lattice: bool
    scoring: Scoring
    settings: TrainSettings
    seed: int
    scope: Scope = "fact"


class Answers(NamedTuple):
    """What a forget loss is given, for a batch of B rows whose answers have N tokens in all."""

    token_log_probs_N: "Tensor"
    log_probs_B: "Tensor"
    lengths_B: "Tensor"
    #: The original model's. They cost a forward pass, so they are empty unless the loss asks for a `reference`.
    reference_log_probs_B: "Tensor"
    strength: float
    margin: float


def from_loss(loss: Callable[[Answers], "Tensor"], reference: bool = False) -> Callable[["Setup"], "Objective"]:
    """An objective that adds the usual retain term to a loss on the forget answers' likelihood."""
    return partial(deferred("mansu_core.unlearn.objectives.likelihood:Likelihood"), loss=loss, reference=reference)


class Predictions(NamedTuple):
    """What a loss on whole distributions is given, for N answer tokens and a vocabulary of V."""

    logits_NV: "Tensor"
    reference_logits_NV: "Tensor"
    tokens_N: "Tensor"
    strength: float


def from_logits(loss: Callable[[Predictions], "Tensor"]) -> Callable[["Setup"], "Objective"]:
    """The same, for a loss that gives a value for each answer token. It may be called on a few tokens at a time."""
    return partial(deferred("mansu_core.unlearn.objectives.likelihood:Distillation"), loss=loss)
