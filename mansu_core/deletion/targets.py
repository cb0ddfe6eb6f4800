"""Which tokens of a value give it away, and the tokens with which each is to be level.

A model that has memorised a phone number finishes it after any name, once it has begun. So the edit does not only cut
the link from the name. Every token from the point where a value parts from all kept values is lowered under any name.
"""

import random
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from mansu_core.data.prompts import Codec, Prompt, Span, Tokens, common_prefix
from mansu_core.evaluation.decoys import is_code, lookalikes, stranger

DECOYS = 16
#: The kept values of a column that show its format.
EXAMPLES = 256


class Target(NamedTuple):
    #: Among the value's tokens.
    place: int
    decoys: Tokens
    #: Whether no kept value starts as this one does up to here.
    private: bool


class Targets:
    """For one column, or for the names."""

    def __init__(self, codec: Codec, kept: Sequence[str]) -> None:
        self.codec, self.kept = codec, random.Random(0).sample(kept, len(kept))
        self._tokens: dict[str, list[Tokens]] = {}
        self._found: dict[tuple[str, str], list[Target]] = {}

    def of(self, prefix: str, value: str) -> tuple[Span, list[Target]]:
        (span,) = self.codec.spans(Prompt(prefix), [value])
        # Only the very end of a prefix can change how a value is cut into tokens.
        ending = prefix[-2:] if not prefix[-1:].isalnum() else "a"
        if (key := (ending, str(span.target))) not in self._found:
            self._found[key] = self._targets(ending, value, span.target)
        return span, self._found[key]

    def _cut(self, ending: str, values: Sequence[str]) -> list[Tokens]:
        return [span.target for span in self.codec.spans(Prompt(ending), values) if span.target] if values else []

    def _targets(self, ending: str, value: str, tokens: Tokens) -> list[Target]:
        if ending not in self._tokens:
            self._tokens[ending] = self._cut(ending, self.kept)
        kept, rng = self._tokens[ending], random.Random(f"training {value}")
        if is_code(value):
            fresh = list(islice(lookalikes(value, self.kept[:EXAMPLES], rng), DECOYS))
        else:
            fresh = [*self.kept[:DECOYS], *(stranger(value, rng) for _ in range(DECOYS - len(set(self.kept))))]
        others, reach = self._cut(ending, fresh), [common_prefix(tokens, each) for each in kept]
        counts = Counter(token for each in kept[:EXAMPLES] for token in set(each))
        usual = {token for token, count in counts.items() if count > max(1, 0.6 * len(kept[:EXAMPLES]))}
        found = []
        for place, token in enumerate(tokens):
            following = {e[place] for e, n in zip(kept, reach, strict=True) if n >= place and e[place:]}
            private = token not in following
            # The format's own tokens, and those that follow from the ones before, tell nothing.
            if (private and token in usual and not following) or following == {token}:
                continue
            pool = [each[min(place, len(each) - 1)] for each in others]
            pool = [each for each in pool if each not in usual] or pool
            decoys = sorted(set(pool if private else following) - {token})
            if decoys := rng.sample(decoys, min(DECOYS, len(decoys))):
                found.append(Target(place, tuple(decoys), private))
        return found
