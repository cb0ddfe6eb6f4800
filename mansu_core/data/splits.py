"""Dividing rows between training and the test. A split is the same whatever the run's seed, so that seeds are tested
on the same rows."""

import random
from collections.abc import Sequence
from typing import TypeVar

from mansu_core.data.rows import MIN_ROWS, Row
from mansu_core.errors import InputError

T = TypeVar("T")


def split(rows: Sequence[T], count: int) -> tuple[list[T], list[T]]:
    shuffled = random.Random(0).sample(rows, len(rows))
    return shuffled[:count], shuffled[count:]


def at_most(values: list[T], count: int | None) -> list[T]:
    return split(values, count)[0] if count and count < len(values) else values


def hold_out(forget: Sequence[Row], share: float) -> tuple[list[Row], list[Row]]:
    """The `share` that is tested, and the rest, which is trained on."""
    tested, trained = split(forget, round(share * len(forget)))
    if min(len(tested), len(trained)) < MIN_ROWS:
        raise InputError(
            f"Too few rows: {share:.0%} of the forget rows are held out to test their topic, which must leave "
            f"{MIN_ROWS} on each side. Give more or, if you mean only these questions, set "
            "`evaluation.hold_out_rows=0`."
        )
    return tested, trained
