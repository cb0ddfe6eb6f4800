"""The settings of attribution, the circuit and the Fisher mask."""

from typing import Annotated, Literal

from pydantic import Field

from mansu_core.settings import Count, Settings


class AttributionSettings(Settings):
    pairs: Annotated[int, Field(ge=2)] = 50
    steps: Count = 5


class CircuitSettings(Settings):
    layers: Count = 10
    graph: str | None = None


class TrainedCircuitSettings(CircuitSettings):
    #: None for the method's own weights.
    choice: Literal["attribution", "random", "all"] | None = None


class FisherSettings(Settings):
    examples: Count = 100
    threshold: Literal["percentile", "mean", "none"] = "percentile"
