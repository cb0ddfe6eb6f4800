"""The settings of a deletion's edit and rebuild, and the limits of its verdict."""

from mansu_core.settings import Count, Positive, Settings, Share, Weight


class EditSettings(Settings):
    #: More are taken if the values would otherwise be drawn too seldom.
    steps: Count = 36
    learning_rate: Positive = 0.5
    batch_size: Count = 24
    retain_weight: Weight = 2.0
    layers: Count = 10


class DeletionLimits(Settings):
    kept: Share = 0.98
    perplexity_rise: Weight = 0.10
    relearning: Share = 0.25


class RebuildSettings(Settings):
    """A setting left at None comes from the first model's saved files, or else has a default."""

    epochs: Count | None = None
    learning_rate: Positive | None = None
    batch_size: Count | None = None
