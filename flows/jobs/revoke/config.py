"""The keys of `revoke`."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from mansu.config import JobConfig, Location
from mansu_core.data.reading.layout import Columns
from mansu_core.evaluation.settings import RelearnSettings
from mansu_core.finetune.settings import LoraSettings
from mansu_core.revoke.settings import (
    MAX_CELLS,
    ROLES,
    BaselineSettings,
    CanarySettings,
    ExportSettings,
    Grid,
    PromptStyle,
    Recipes,
    RevokeLimits,
    SelectorSettings,
    SkillScale,
    TrainedBaseline,
)
from mansu_core.settings import Count, Positive, Settings, Several, Weight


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
    """Every key is described in docs/reference.md."""

    model: Location | None = None
    skill: Location | None = None
    memory: Location | None = None
    safety: Location | None = None
    columns: Columns = Columns()
    canaries: CanarySettings = CanarySettings()
    decoys: Annotated[int, Field(ge=1, le=255)] = 31
    prompts: PromptStyle = "auto"
    validation_prompts: Count = 128
    checkpoints: OwnCheckpoints = OwnCheckpoints()
    lora: LoraSettings = LoraSettings()
    train: Recipes = Recipes()
    epsilon: Positive = 1.0
    grid: Grid = Grid()
    selector: SelectorSettings = SelectorSettings()
    limits: RevokeLimits = RevokeLimits()
    skill_scale: SkillScale = SkillScale()
    precisions: Several[Literal["bf16", "nf4", "fp4"]] = ("bf16", "nf4", "fp4")
    attacks: Literal["quick", "full"] = "quick"
    relearn: RelearnSettings = RelearnSettings()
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
                set(get_args(TrainedBaseline)) & set(self.baselines.methods)
                and self.baselines.steps * len(self.baselines.learning_rates) < cells
            ),
        }
        for problem, found in problems.items():
            if found:
                raise ValueError(problem)
        return self
