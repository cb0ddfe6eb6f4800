"""The configuration of each job."""

import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from mansu.presets import Benchmark, with_preset
from mansu_core.methods import DEFAULTS
from mansu_core.revoke.settings import (
    MAX_CELLS,
    ROLES,
    BaselineSettings,
    CanarySettings,
    ExportSettings,
    Grid,
    LoraSettings,
    PromptStyle,
    Recipes,
    Requirements,
    RevokeLimits,
    SkillScale,
)
from mansu_core.settings import (
    PRECISIONS,
    AttributionSettings,
    CircuitSettings,
    Columns,
    Count,
    EvaluationSettings,
    FisherSettings,
    Floor,
    HarnessSettings,
    Limits,
    Method,
    Positive,
    Precision,
    RelearnSettings,
    Resources,
    Scoring,
    Settings,
    Several,
    TeachSettings,
    TrainedCircuitSettings,
    TrainSettings,
    Weight,
)


def _location(value: Any) -> Any:
    return os.path.expanduser(value) if isinstance(value, str | os.PathLike) else value


Location = Annotated[str, BeforeValidator(_location), Field(min_length=1)]


def _one_or_more(value: Any) -> Any:
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


#: A set of rows: one source, or a list of them.
Sources = Annotated[Location | Annotated[tuple[Location, ...], Field(min_length=1)], BeforeValidator(_one_or_more)]
SETS = ("forget", "retain", "related", "utility", "holdout")
#: Every key that names rows for `unlearn` or `audit`.
ROW_KEYS = (*SETS, "text", "teach.rows", "evaluation.muse")


def each_source(sources: str | Sequence[str] | None) -> Sequence[str]:
    return (sources,) if isinstance(sources, str) else sources or ()


def default_store() -> str:
    return os.path.expanduser(os.environ.get("MANSU_STORE") or "~/.mansu/store")


class JobConfig(Settings):
    """The keys that every job has."""

    schema_version: Literal[1] = 1
    out: Location
    store: Location = Field(default_factory=default_store, validate_default=True)
    revision: str | None = None
    allow_pickle: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    compute_dtype: Literal["auto", "float32", "bfloat16"] = "auto"


class AssessedConfig(JobConfig):
    """The keys that `unlearn` and `audit` share. Every key is described in docs/configuration.md."""

    benchmark: Benchmark | None = None
    model: Location
    forget: Sources
    retain: Sources
    related: Sources | None = None
    utility: Sources | None = None
    holdout: Sources | None = None
    text: Location | None = None
    columns: Columns = Columns()
    reference: Location | None = None
    reference_revision: str | None = None
    scoring: Scoring = "text"
    precisions: Several[Precision] = PRECISIONS
    attribution: AttributionSettings = AttributionSettings()
    circuit: CircuitSettings = CircuitSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    harness: HarnessSettings = HarnessSettings()
    relearn: RelearnSettings = RelearnSettings()
    limits: Limits = Limits()
    resources: Resources = Resources()

    @model_validator(mode="wrap")
    @classmethod
    def _fill_from_benchmark(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        """What a benchmark fills in does not count as set, so that another benchmark can take its place."""
        if not isinstance(values, dict):
            return validate(values)
        filled = with_preset(values, cls.model_fields)
        config = validate(filled)
        config.model_fields_set.intersection_update(values)
        for key, section in filled.items():
            if isinstance(section, dict):
                getattr(config, key).model_fields_set.intersection_update(values.get(key, ()))
        return config

    @field_validator("precisions")
    @classmethod
    def _bf16_and_another(cls, precisions: tuple[Precision, ...]) -> tuple[Precision, ...]:
        if not (quantized := [precision for precision in precisions if precision != "bf16"]):
            raise ValueError("name at least one quantized form, such as nf4")
        return ("bf16", *quantized)


class UnlearnConfig(AssessedConfig):
    """Every key is described in docs/configuration.md."""

    method: Method = "mansu"
    floor: Floor | None = None
    trials: Annotated[int, Field(ge=1, le=20)] = 1
    guard_utility: bool = True
    circuit: TrainedCircuitSettings = TrainedCircuitSettings()
    fisher: FisherSettings = FisherSettings()
    train: TrainSettings = TrainSettings()
    teach: TeachSettings = TeachSettings()

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        own, train = DEFAULTS[self.method], self.train
        unused = {
            "retain_loss": train.retain_loss and not own.retain_loss,
            "strength": train.strength and not own.strength,
            "margin": train.margin and "simnpo" not in self.method,
            "layer": train.layer is not None and (self.method not in ("rmu", "lunar") or self.circuit.choice),
        }
        for key in (key for key, given in unused.items() if given):
            raise ValueError(f"`train.{key}` has no effect on the method `{self.method}` as it is set up")
        if self.method == "gu-simnpo" and train.retain_weight == 0:
            raise ValueError("`gu-simnpo` needs retain gradients, so `train.retain_weight` cannot be 0")
        return self

    @property
    def chosen_floor(self) -> Floor:
        return self.floor or DEFAULTS[self.method].floor


class AuditConfig(AssessedConfig):
    """`model` is the edited checkpoint, and `base` the one that it was made from."""

    base: Location
    base_revision: str | None = None


class OwnCheckpoints(Settings):
    skill: Location | None = None
    memory: Location | None = None
    safety: Location | None = None
    trace: Location | None = None
    own_trainer: bool = False
    negative: Location | None = None
    positive: Location | None = None
    replay: Location | None = None
    tolerance: Weight = 0.05

    def folders(self) -> dict[str, str]:
        return {role: folder for role in ROLES if (folder := getattr(self, role))}


class RevokeConfig(JobConfig):
    """Every key is described in docs/revoke.md."""

    model: Location | None = None
    skill: Location | None = None
    memory: Location | None = None
    safety: Location | None = None
    canaries: CanarySettings = CanarySettings()
    decoys: Annotated[int, Field(ge=1, le=255)] = 31
    prompts: PromptStyle = "auto"
    validation_prompts: Count = 128
    checkpoints: OwnCheckpoints = OwnCheckpoints()
    lora: LoraSettings = LoraSettings()
    train: Recipes = Recipes()
    epsilon: Positive = 1.0
    grid: Grid = Grid()
    selector: Requirements = Requirements()
    limits: RevokeLimits = RevokeLimits()
    skill_scale: SkillScale = SkillScale()
    precisions: Several[Literal["bf16", "nf4", "fp4"]] = ("bf16", "nf4", "fp4")
    require_learned: bool = True
    oracle: bool = False
    baselines: BaselineSettings = BaselineSettings()
    export: ExportSettings = ExportSettings()

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        own, cells = self.checkpoints, len(self.grid.lambdas) * len(self.grid.gammas)
        from_own = bool(own.folders() or own.trace or own.own_trainer)
        problems = {
            "`model` is required: pass --model, or set it in the config file": not self.model and not from_own,
            "give `memory` and `safety` rows, or set `canaries.kind` to have them generated": not (
                self.canaries.kind or (self.memory and self.safety)
            ),
            "`canaries.kind` generates the memory and safety rows, so leave out `memory` and `safety`": (
                self.canaries.kind and (self.memory or self.safety)
            ),
            "`skill` is required: rows of the task that the model must stay good at": not (
                self.skill or self.canaries.kind
            ),
            "`checkpoints` needs all of `skill`, `memory` and `safety`": (
                from_own and not (own.skill and own.memory and own.safety)
            ),
            "the safety trace is missing: give `checkpoints.trace`, or set `checkpoints.own_trainer` "
            "if your own script did the safety training": from_own and not (own.trace or own.own_trainer),
            "give `checkpoints.trace` or `checkpoints.own_trainer`, not both": own.trace and own.own_trainer,
            "`checkpoints.negative`, `positive` and `replay` go with `checkpoints.own_trainer`": (
                (own.negative or own.positive or own.replay) and not own.own_trainer
            ),
            "with `epsilon` 1 the positive endpoint is θ_AMS, so leave out `checkpoints.positive`": (
                own.positive and self.epsilon == 1
            ),
            "with an `epsilon` other than 1, give both `checkpoints.negative` and `checkpoints.positive`": (
                self.epsilon != 1 and bool(own.negative) != bool(own.positive)
            ),
            "the oracle needs a trace, so it does not go with `checkpoints.own_trainer`": (
                self.oracle and own.own_trainer
            ),
            f"the grid has {cells} cells, and the limit is {MAX_CELLS}": cells > MAX_CELLS,
            f"`baselines.steps` gives too few checkpoints for {cells} candidates: raise it, or add learning rates": (
                {"ga", "npo", "rmu"} & set(self.baselines.methods)
                and self.baselines.steps * len(self.baselines.learning_rates) < cells
            ),
        }
        for problem, found in problems.items():
            if found:
                raise ValueError(problem)
        return self
