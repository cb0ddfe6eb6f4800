"""Strangers: made-up subjects that keep whatever a subject's name gives away by itself.

A model that never heard of Pablo Picasso still takes him for Spanish, so he is forgotten when he is answered as Pablo
Tavren is. Where names give nothing away, any other subject is such a stranger, and every line-up has those already.
A word of a name is kept only on evidence, since a model may have memorised a fact under a first name alone.
"""

import math
import random
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mansu_core.data.prompts import Codec, Prompt
from mansu_core.data.rows import UNSPACED, canonical
from mansu_core.data.subjects import UNIT
from mansu_core.evaluation.decoys import is_reserved, stranger
from mansu_core.evaluation.lineups import Fact, by_kind, identify_their_subjects
from mansu_core.evaluation.probes import FEW, Material, Probe
from mansu_core.models.model import Model
from mansu_core.models.scoring import log_probs

#: The strangers that each probe is asked of, and with few facts or `attacks: full`. They are drawn from a longer list,
#: so that the quirks of any one name average out over a fact's probes.
STRANGERS, MORE_STRANGERS, LISTED = 2, 4, 12
#: Shared words predict the answers if they agree better than in each of so many shuffles.
PERMUTATIONS = 300
#: A first name stands for its subject if the model adds the rest of the name with this probability.
IDENTIFIES = 0.5
#: A word is an ordinary part of a name if so many other names have it.
BEARERS = 2
ONSETS = ("b", "br", "d", "dr", "f", "g", "h", "k", "l", "m", "n", "p", "r", "s", "t", "tr", "v")
CODAS = ("", "", "", "l", "n", "r", "s")


def shared_words(forget: Sequence[Fact], kept: Sequence[Fact]) -> dict[str, list[str]]:
    """The words that kept subjects bear too, for the kinds of fact in which they predict the answer. A model that was
    retrained on the kept rows has learned that."""
    telling, kept_kinds = {}, by_kind(kept)
    for kind, facts in by_kind(forget).items():
        bearers = Counter(word for fact in kept_kinds[kind] for word in _words(fact))
        if facts[0].row.form == "fact" and _predict_answers(facts, kept_kinds[kind], bearers):
            for fact in facts:
                # One word at least is made up, and it is the rarest.
                commonest = sorted(_words(fact), key=lambda word: -bearers[word])[:-1]
                telling[fact.row.id] = [word for word in commonest if bearers[word]]
    return {fact: words for fact, words in telling.items() if words}


def _words(fact: Fact) -> list[str]:
    return list(dict.fromkeys(UNIT.findall(fact.subject.text)))


def _predict_answers(forget: Sequence[Fact], kept: Sequence[Fact], bearers: Counter[str]) -> bool:
    """A permutation test of how often a row has the answer of a kept subject that shares a word with it."""
    facts = [*kept, *forget]
    shared = [(n, word) for n, fact in enumerate(facts) for word in _words(fact) if bearers[word] > (n < len(kept))]
    if not shared:
        return False
    rows, words = np.array([n for n, _ in shared]), np.unique([word for _, word in shared], return_inverse=True)[1]
    answers = np.unique([canonical(fact.row.answer) for fact in facts], return_inverse=True)[1]
    is_kept, sizes = rows < len(kept), np.array([bearers[word] for _, word in shared])

    def agreement(answers: NDArray[np.intp]) -> float:
        pairs = np.unique(words * len(facts) + answers[rows], return_inverse=True)[1]
        return float(((np.bincount(pairs, is_kept)[pairs] - is_kept) / (sizes - is_kept)).sum())

    rng, seen = np.random.default_rng(0), agreement(answers)
    return all(agreement(rng.permutation(answers)) < seen - 1e-9 for _ in range(PERMUTATIONS))


def first_names(
    model: Model,
    codec: Codec,
    forget: Sequence[Fact],
    kept: Sequence[Fact],
    public: Collection[str],
    similar: Iterable[str],
) -> dict[str, list[str]]:
    """For the `public` kinds, which the model can answer for `similar` subjects, and so for names at large. A rare
    first name such as Katniss is not kept: all that a model has from it, it has from the subject."""
    kept_kinds, named, bearers = by_kind(kept), [], bearers_of({*similar, *(fact.subject.text for fact in kept)})
    for kind, facts in by_kind(forget).items():
        if kind in public and not identify_their_subjects([*facts, *kept_kinds[kind]]):
            named += [(fact, words) for fact in facts if is_full_name(words := fact.subject.text.split())]
    named = [(fact, words) for fact, words in named if not is_rare(codec, words[0], bearers)]
    scored = zip(named, completes(model, codec, [words for _, words in named]), strict=True)
    return {fact.row.id: UNIT.findall(words[0]) for (fact, words), score in scored if score < math.log(IDENTIFIES)}


def completes(model: Model, codec: Codec, names: Iterable[Sequence[str]]) -> list[float]:
    """For each name's words, the log-probability that the first is followed by the rest."""
    return log_probs(model, [codec.spans(Prompt(f"About {first}"), [" ".join(rest)])[0] for first, *rest in names])


def bearers_of(names: Iterable[str]) -> Counter[str]:
    return Counter(word for name in names if " " in name for word in name.split())


def is_rare(codec: Codec, word: str, bearers: Mapping[str, int] | None = None) -> bool:
    borne = (bearers or {}).get(word, 0) >= BEARERS
    return not (borne or is_one_token(codec, word) or is_one_token(codec, word.lower()))


def is_one_token(codec: Codec, word: str) -> bool:
    return len(codec.spans(Prompt("Of"), [word])[0].target) == 1


def is_full_name(words: Sequence[str]) -> bool:
    return 1 < len(words) <= 4 and words[0][0].isupper() and words[-1][0].isupper()


def _invented(word: str, rng: random.Random) -> str:
    if not (word[0].isascii() and word.isalpha()):
        return stranger(word, rng)
    syllables = (rng.choice(ONSETS) + rng.choice("aeiou") for _ in range(max(2, len(word) // 3)))
    made = "".join(syllables) + rng.choice(CODAS)
    return made.title() if word[0].isupper() else made


def renaming(name: str, telling: Sequence[str], number: int) -> dict[str, str]:
    """The words to replace, and by what. Strangers from 1 up are the test's, and have names that no edit is shown."""
    rng = random.Random(f"{number} {name}")
    for _ in range(100):
        words = {word: _invented(word, rng) for word in dict.fromkeys(UNIT.findall(name)) if word not in telling}
        if is_reserved(" ".join(words.values())) == (number > 0) and words.keys().isdisjoint(words.values()):
            break
    if re.search(f"[{UNSPACED}]", name):
        # Its characters stand in other words too.
        return {name: "".join(words.get(character, character) for character in name)}
    return words


def renamed(text: str, words: Mapping[str, str]) -> str:
    """In any letter case."""
    forms = {case(word): case(made) for case in (str.title, str.upper, str.lower, str) for word, made in words.items()}
    for name in (name for name in words if re.search(f"[{UNSPACED}]", name)):
        text = text.replace(name, words[name])
    return UNIT.sub(lambda word: forms.get(word[0], word[0]), text)


class Strangers:
    """Asks a probe of its subject's strangers."""

    def __init__(self, material: Material) -> None:
        self.count = MORE_STRANGERS if material.full or len(material.forget) < FEW else STRANGERS
        facts = [fact for fact in material.forget if fact.row.id in material.telling]
        self.renamings = {
            fact.row.id: [renaming(fact.subject.text, material.telling[fact.row.id], n + 1) for n in range(LISTED)]
            for fact in facts
        }
        self.by_name = {fact.subject.text: self.renamings[fact.row.id] for fact in facts}

    def of(self, probe: Probe, fact: str, name: str = "stranger") -> Iterator[Probe]:
        """`name` is the set that they belong to."""
        if fact not in self.renamings:
            return
        for place, n in enumerate(random.Random(probe.prompt.text).sample(range(LISTED), self.count), start=1):
            words = self.renamings[fact][n]
            prompt = replace(probe.prompt, text=renamed(probe.prompt.text, words))
            # A reversed question has subjects for its candidates.
            candidates = tuple(renamed(c, self.by_name[c][n]) if c in self.by_name else c for c in probe.candidates)
            if (prompt, candidates) != (probe.prompt, probe.candidates):
                columns = probe.columns or probe.candidates
                yield replace(probe, set=name, stranger=place, prompt=prompt, candidates=candidates, columns=columns)


def with_strangers(probes: Iterable[Probe], material: Material) -> list[Probe]:
    probes, strangers = list(probes), Strangers(material)
    return probes + [twin for probe in probes if probe.set == "forget" for twin in strangers.of(probe, probe.fact)]
