"""The keys of `audit`, most of which `unlearn` has too."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import field_validator, model_validator

from mansu.config import JobConfig, Location, Sources
from mansu.jobs.audit.presets import PRESETS, with_preset
from mansu_core.circuits.settings import AttributionSettings, CircuitSettings
from mansu_core.data.prompts import Scoring
from mansu_core.data.reading.layout import Columns
from mansu_core.data.rows import Row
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
    forget_test: Sources | None = None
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
        scope = "subject" if filled.get("subjects") else "topic" if filled.get("forget_test") else None
        config = validate({"scope": scope} | filled if scope else filled)
        config.model_fields_set.intersection_update(values)
        for key, section in filled.items():
            if isinstance(section, dict):
                getattr(config, key).model_fields_set.intersection_update(values.get(key, ()))
        return config

    @model_validator(mode="after")
    def _has_something_to_forget(self) -> Self:
        if self.forget_test and (self.subjects or self.scope != "topic"):
            raise ValueError("`forget_test` judges a topic, so it cannot go with `subjects` or with another `scope`")
        if self.forget_test and (self.holdout or self.evaluation.hold_out_rows is not None):
            raise ValueError(
                "`forget_test` is all that is tested, so leave out `holdout` and `evaluation.hold_out_rows`"
            )
        if not (self.forget or self.subjects or self.forget_test):
            raise ValueError("`forget` is required: pass --forget with rows, or --subjects with a list of names")
        if self.subjects and self.scope != "subject":
            raise ValueError("`subjects` forgets everything about each name, so it cannot go with another `scope`")
        if not (self.forget or self.forget_test) and (
            self.holdout or self.evaluation.hold_out_rows or self.scoring == "letter"
        ):
            raise ValueError("`holdout`, `evaluation.hold_out_rows` and `scoring: letter` need `forget` rows")
        return self

    def with_scope(self, forget: Sequence[Row]) -> Self:
        """An exam stands for its topic, unless none of it is held out."""
        exam = self.scope == "fact" and forget and forget[0].form == "exam" and self.evaluation.hold_out_rows != 0
        return self.model_copy(update={"scope": "topic"}) if exam else self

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
