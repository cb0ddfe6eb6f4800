"""The settings that fit a model into memory."""

from mansu_core.settings import Count, Positive, Settings


class Resources(Settings):
    micro_batch: Count | None = None
    checkpointing: bool = False
    eight_bit_state: bool = False
    memory_gb: Positive | None = None
