"""Whether a text is about a topic, by its words alone. No model is asked, so no edit can sway the answer."""

from collections import Counter
from collections.abc import Iterable

from mansu_core.data.rows import words_of
from mansu_core.data.subjects import FUNCTION_WORDS

#: A word is the topic's if it is so many times as common in its corpus as elsewhere.
TELLING = 5
#: A text is on the topic if one word in so many is the topic's.
DENSITY = 16


def _stems(text: str) -> list[str]:
    return [word if word in FUNCTION_WORDS else word.removesuffix("s") for word in words_of(text)]


class Topic:
    def __init__(self, corpus: Iterable[str], others: Iterable[str]) -> None:
        own, rest = (Counter(word for text in texts for word in _stems(text)) for texts in (corpus, others))
        # Counts are scaled to the smaller side, which may lack a word by chance, and there none counts as a half.
        sizes = [max(1, each.total()) for each in (own, rest)]
        ours, theirs = (min(sizes) / size for size in sizes)
        self.words = {w for w in own.keys() - FUNCTION_WORDS if own[w] * ours >= TELLING * max(rest[w] * theirs, 0.5)}

    def covers(self, text: str) -> bool:
        words = _stems(text)
        return DENSITY * sum(word in self.words for word in words) >= max(1, len(words))
