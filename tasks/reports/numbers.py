"""Numbers as people read them. One that stands beside a limit is never rounded onto the limit's other side."""

from collections.abc import Iterable, Mapping
from decimal import ROUND_DOWN, Context
from typing import Any

Check = Mapping[str, Any]
#: The verdict takes a value this near a limit as equal to it, so no more digits than these are ever needed.
MOST_DIGITS = 12


def number(value: float, digits: int = 3) -> str:
    """A wrecked model's perplexity is huge, and a probability can be tiny."""
    if isinstance(value, int):
        return str(value)
    return f"{value:.1e}" if abs(value) >= 1e5 or (0 < value < 1e-4 and digits <= 4) else f"{value:.{digits}f}"


def digits_beside(values: Iterable[float], limits: Iterable[float | None], fewest: int = 3) -> int:
    """Enough to keep each value apart from each limit that it differs from."""
    bounds = [limit for limit in limits if limit is not None]
    pairs = [(v, limit) for v in values for limit in bounds if abs(v - limit) > 10**-MOST_DIGITS]
    enough = (n for n in range(fewest, MOST_DIGITS) if all(round(v, n) != round(limit, n) for v, limit in pairs))
    return next(enough, MOST_DIGITS)


def digits_of(*checks: Check) -> int:
    """For checks that are shown together."""
    return max(digits_beside([c["value"], c["low"], c["high"]], [c["at_least"], c["at_most"]]) for c in checks)


def limit_text(check: Check, digits: int = 3) -> str:
    def short(limit: float) -> str:
        whole, _, part = f"{limit:.{digits}f}".partition(".")
        return str(limit) if isinstance(limit, int) else f"{whole}.{part.rstrip('0'):0<2}"

    low, high = check["at_least"], check["at_most"]
    if low is None:
        return f"at most {short(high)}"
    if high is None:
        return "above 0" if 0 < low < 1e-6 else f"at least {short(low)}"
    return f"{short(low if low == -high else max(low, 0.0))} to {short(high)}"


def p_text(p: float) -> str:
    """Cut and not rounded, so that a p-value under the level never reads as the level."""
    return f"{float(Context(2, ROUND_DOWN).create_decimal(str(p))):g}"
