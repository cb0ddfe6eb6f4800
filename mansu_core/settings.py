"""The base class and the value types from which each component builds its settings."""

from collections.abc import Collection
from typing import Annotated, Any, TypeVar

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
Fraction = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def one_of(table: Collection[str]) -> AfterValidator:
    """For a key whose values are the names in a table."""

    def check(name: str) -> str:
        if name not in table:
            raise ValueError(f"it should be one of {', '.join(table)}")
        return name

    return AfterValidator(check)
