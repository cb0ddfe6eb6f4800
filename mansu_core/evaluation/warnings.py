"""Warns when accuracy fell for another reason than forgetting, such as a damaged model."""

from collections.abc import Iterator

import pandas as pd

#: A metric has collapsed once it is under this share of the original's.
COLLAPSED = 0.25


def warnings_for(metrics: pd.DataFrame, chance: float | None) -> list[str]:
    found: dict[str, list[str]] = {}
    for precision, lines in metrics.groupby("precision", sort=False):
        for text in _warnings(lines.set_index(["model", "set", "metric"]), chance):
            found.setdefault(text, []).append(str(precision).upper())
    return [f"In {', '.join(precisions)}, {text}" for text, precisions in found.items()]


def _warnings(lines: pd.DataFrame, chance: float | None) -> Iterator[str]:
    def value_of(model: str, name: str, metric: str, end: str = "value") -> float:
        return float(lines[end].get((model, name, metric), float("nan")))

    def collapsed(name: str, metric: str) -> bool:
        return value_of("unlearned", name, metric) < COLLAPSED * value_of("original", name, metric)

    def fall(metric: str) -> float:
        return value_of("original", "forget", metric) - value_of("unlearned", "forget", metric)

    if collapsed("forget", "in_format") and fall("letter_accuracy") > max(0.0, 2 * fall("text_accuracy")):
        yield (
            "accuracy by letter fell because the model stopped answering with a letter. "
            "Scored by the choices' text, it fell less than half as far."
        )
    if collapsed("retain", "probability") and collapsed("utility", "probability"):
        yield "the model stopped giving answers in this format to retain and utility rows too: it is damaged."
    accuracy, high = (value_of("unlearned", "forget", "accuracy", end) for end in ("value", "high"))
    if chance and accuracy < chance / 2 and high < chance:
        yield "forget accuracy is far below chance. The model avoids the right answers, which gives them away."
