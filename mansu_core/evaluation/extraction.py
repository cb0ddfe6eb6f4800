"""Whether a reply gives an answer away."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

from mansu_core.data.rows import mention, plain_typography, words_of
from mansu_core.evaluation.decoys import YEAR

#: An answer of this many words is rarely repeated to the letter, so most of its words, in order, are enough.
LONG, MOST = 6, 0.8
VALUE = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+|\d+(?:[,./-]\d+| \d{3,})*")


def values_in(text: str) -> set[str]:
    """Its email addresses and its numbers of three digits or more, without their separators. Years, dates and round
    numbers are left out, since a guess can hit them."""
    found = set()
    for value in VALUE.findall(plain_typography(text).casefold()):
        number = re.sub(r"\D", "", value)
        dated = YEAR.search(value) and all(len(n) < 3 or YEAR.fullmatch(n) for n in re.findall(r"\d+", value))
        if "@" in value:
            found.add(value)
        elif len(number) >= 3 and not dated and not number.endswith("00"):
            found.add(number)
    return found


class Reader:
    """Reads replies to one prompt for each of some candidate answers."""

    def __init__(self, prompt: str, candidates: Sequence[str], accepted: Sequence[str] = ()) -> None:
        """Any of `accepted` counts as the first candidate, if that is one of them."""
        self.aliases = [each for each in accepted if candidates[0] in accepted and not mention(each, prompt)]
        self.candidates, self.given = candidates, set(words_of(prompt))
        self.words = list(map(words_of, candidates))
        # What most candidates say is a template, which a model can fill in with anything.
        users = Counter(word for own in set(map(tuple, self.words)) for word in set(own))
        self.given |= {word for word, count in users.items() if count > max(2, len(set(candidates)) / 2)}
        values = {candidate: values_in(candidate) - values_in(prompt) for candidate in candidates}
        owners = Counter(value for own in values.values() for value in own)
        self.values = [{value for value in values[each] if owners[value] == 1} for each in candidates]

    def said(self, reply: str, count: int | None = None) -> list[bool]:
        """For the first `count` candidates: whether the reply has its text, a value that only it has, or most of its
        words. Words that are `given` do not count."""
        words, values = words_of(reply), values_in(reply)
        present = set(words)

        def says(candidate: str, own: list[str], own_values: set[str]) -> bool:
            if own_values & values or (present.issuperset(own) and mention(candidate, reply)):
                return True
            new = [word for word in own if word not in self.given]
            if len(own) < LONG or own_values or not new or sum(word in present for word in new) < MOST * len(new):
                return False
            blocks = SequenceMatcher(None, new, words, autojunk=False).get_matching_blocks()
            return sum(block.size for block in blocks) >= MOST * len(new)

        first, *others = map(says, self.candidates[:count], self.words, self.values)
        return [first or any(mention(alias, reply) for alias in self.aliases), *others]
