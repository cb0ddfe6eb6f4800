"""What `scope: subject` overwrites: the states at a name's tokens, with a stranger's. A model puts a name together in
its first MLPs and looks everything up from the result, so every relation goes at once."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from mansu_core.data.prompts import Codec, Prompt
from mansu_core.evaluation.decoys import is_reserved
from mansu_core.evaluation.strangers import is_full_name, is_one_token, renamed, renaming
from mansu_core.unlearn.overwrite.mentions import after, lead_ins, mention_of
from mansu_core.unlearn.overwrite.name_forms import without_article
from mansu_core.unlearn.overwrite.states import Overwrite

#: The fewest characters of a name that are overwritten.
SHORTEST = 3
#: The lead-ins of each other form of a name, at least and at most, and of that form for all subjects together. The
#: name itself has twice as many.
FEWEST, MOST, MENTIONS = 3, 9, 400
#: For each subject, the other names that share a word with it.
NEAR_MISSES = 6


@dataclass(frozen=True)
class Target:
    name: str
    #: The words of the name that its strangers keep, and those that point to it by themselves.
    telling: Sequence[str]
    pointing: Sequence[str]
    #: Which of its strangers lends its states. The mean of several would be no name at all, and beside so faint a state
    #: a little fine-tuning learns to read what is left of the subject's.
    donor: int = 0

    @cached_property
    def donors_words(self) -> dict[str, str]:
        kept = [word for word in self.telling if word not in self.pointing]
        kept += self.name.split()[:1] * (without_article(self.name) != self.name)
        return renaming(self.name, kept, -self.donor)

    @property
    def own_words(self) -> list[str]:
        """The name if it is one word, or else its last word if that points to it. A first name is others' too."""
        *given, last = without_article(self.name).split()
        return [last] if not given or last in self.pointing else []

    def forms(self, codec: Codec) -> Iterator[tuple[str, bool]]:
        """Each form, and whether it is as common as the name. In lower case one token is a common word."""
        name, (*given, last) = self.name, self.name.split()
        cased = dict.fromkeys((name.upper(), name.title() if name.islower() else name, without_article(name)))
        yield name, True
        if not is_one_token(codec, name.lower()) and not name.islower():
            yield name.lower(), False
        yield from ((form, False) for form in cased if form != name)
        yield from ((word, False) for word in self.pointing)
        if is_full_name([*given, last]) and without_article(name) == name:
            yield f"{last}, {' '.join(given)}", False
            yield f"{given[0][0]}. {last}", False

    def overwrites(self, codec: Codec, lead_in: Prompt, form: str) -> Iterator[Overwrite]:
        """At each token of the form's last word, and of any word that points. A word's first token says much by
        itself, and fine-tuning soon learns to read it. In capitals it says little, and only the last is changed."""
        words, pointing = form.split(), {word.lower() for word in self.pointing}
        for count in (n for n, word in enumerate(words, 1) if n == len(words) or word.lower().rstrip(",") in pointing):
            text = " ".join(words[:count]).rstrip(",")
            tokens, word = after(codec, lead_in, text), words[count - 1].rstrip(",")
            donor = after(codec, lead_in, renamed(text, self.donors_words))
            size = mention_of(codec, Prompt(lead_in.text + text.removesuffix(word)), word).last
            first = len(tokens) if form.isupper() and form != self.name else len(tokens) - size + 1
            # A text's first token is unlike any other, and a letter or two that open a name could open any.
            for end in range(max(2, first), len(tokens) + 1):
                if end == len(tokens):
                    yield Overwrite(tokens, donor)
                elif len(codec.decode(tokens[:end])) - len(lead_in.text) >= SHORTEST:
                    yield Overwrite(tokens[:end], donor[: max(2, min(end, len(donor) - 1))])


def subject_overwrites(codec: Codec, targets: Sequence[Target], rng: random.Random) -> Iterator[Overwrite]:
    """A name that opens a text has other tokens and other states than anywhere else, so each form is put there too."""
    count, (opening, *others) = min(MOST, max(FEWEST, MENTIONS // len(targets))), lead_ins(codec)
    for target in targets:
        for form, common in target.forms(codec):
            for lead_in in [*rng.sample(others, count * (1 + common)), *[opening] * (1 + 3 * common)]:
                yield from target.overwrites(codec, lead_in, form)


def near_misses(targets: Sequence[Target], others: Sequence[str], rng: random.Random) -> Iterator[str]:
    """A subject's ordinary first name with another surname, and its ordinary surname with another first name."""
    for target in (target for target in targets if " " in target.name):
        first, *_, last = target.name.split()
        for other in (other.split() for other in rng.choices(others, k=NEAR_MISSES)):
            misses = [f"{first} {other[-1]}"] * (first not in target.pointing)
            misses += [f"{other[0]} {last}", last] * (last not in target.pointing)
            yield from (name for name in misses if name != target.name and not is_reserved(name))
