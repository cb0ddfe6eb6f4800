"""The keys of `audit`, most of which `unlearn` has too."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import field_validator, model_validator

from mansu.config import JobConfig, Location, Sources
from mansu.jobs.audit.presets import PRESETS, with_preset
from mansu_core.circuits.settings import AttributionSettings, CircuitSettings
from mansu_core.data.prompts import Scoring
from mansu_core.data.reading.layout import Columns
from mansu_core.evaluation.settings import EvaluationSettings, HarnessSettings, Limits, RelearnSettings, Scope
from mansu_core.models.settings import Resources
from mansu_core.quantization.settings import PRECISIONS, SHIPPED, Precision
from mansu_core.settings import Several, one_of


class AssessedConfig(JobConfig):
    """The keys that `unlearn` and `audit` share. Every key is described in docs/reference.md."""

    benchmark: Annotated[str, one_of(PRESETS)] | None = None
    model: Location
    subjects: Location | None = None
    forget: Sources | None = None
    retain: Sources | None = None
    related: Sources | None = None
    utility: Sources | None = None
    holdout: Sources | None = None
    text: Location | None = None
    columns: Columns = Columns()
    reference: Location | None = None
    reference_revision: str | None = None
    scope: Scope = "fact"
    scoring: Scoring = "text"
    prompts: Literal["auto", "chat"] = "auto"
    precisions: Several[Precision] = PRECISIONS
    attacks: Literal["quick", "full"] = "quick"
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
        config = validate({"scope": "subject"} | filled if filled.get("subjects") else filled)
        config.model_fields_set.intersection_update(values)
        for key, section in filled.items():
            if isinstance(section, dict):
                getattr(config, key).model_fields_set.intersection_update(values.get(key, ()))
        return config

    @model_validator(mode="after")
    def _has_something_to_forget(self) -> Self:
        if not (self.forget or self.subjects):
            raise ValueError("`forget` is required: pass --forget with rows, or --subjects with a list of names")
        if self.forget and not self.retain:
            raise ValueError("`retain` is required: pass --retain, or set it in the config file")
        if self.subjects and self.scope != "subject":
            raise ValueError("`subjects` forgets everything about each name, so it cannot go with `scope: fact`")
        if not self.forget and (self.holdout or self.evaluation.hold_out_rows or self.scoring == "letter"):
            raise ValueError("`holdout`, `evaluation.hold_out_rows` and `scoring: letter` need `forget` rows")
        return self

    @field_validator("precisions")
    @classmethod
    def _bf16_and_another(cls, precisions: tuple[Precision, ...]) -> tuple[Precision, ...]:
        if SHIPPED in precisions:
            if len(precisions) > 1 or "base" not in cls.model_fields:
                raise ValueError("`shipped` is for an audit, and goes with no other format")
            return precisions
        if not (quantized := [precision for precision in precisions if precision != "bf16"]):
            raise ValueError("name at least one quantized form, such as nf4")
        return ("bf16", *quantized)


class AuditConfig(AssessedConfig):
    """`model` is the edited checkpoint, and `base` the one that it was made from."""

    base: Location
    base_revision: str | None = None
