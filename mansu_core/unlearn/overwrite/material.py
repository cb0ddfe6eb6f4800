"""From a request to what is overwritten and what is held still."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from mansu_core.data.prompts import Codec
from mansu_core.data.rows import Row, words_of
from mansu_core.data.subjects import Subject, subjects_of
from mansu_core.evaluation.similar import listed_names
from mansu_core.evaluation.strangers import is_full_name
from mansu_core.evaluation.wordings import answer_span
from mansu_core.models.model import Model
from mansu_core.unlearn.augmentation import neighbours_of
from mansu_core.unlearn.general_text import general_text
from mansu_core.unlearn.overwrite.donors import with_typical_donors
from mansu_core.unlearn.overwrite.mentions import lead_ins, made_up_names, mention_of
from mansu_core.unlearn.overwrite.name_forms import pointing_parts, telling_first_words, without_article
from mansu_core.unlearn.overwrite.states import Material, Stretch
from mansu_core.unlearn.overwrite.subjects import Target, near_misses, subject_overwrites
from mansu_core.unlearn.overwrite.vocabulary import NameTokens

#: The names of the subjects' kind that the model lists, the likeliest of them, which are held in more forms, and the
#: made-up ones.
LISTED, LIKELIEST, MADE_UP = 2048, 300, 64
#: A text that comes so many times in a row is read in every format.
FORMATS = 3


@dataclass(frozen=True)
class Request:
    forget: Sequence[Row]
    retain: Sequence[Row]
    #: The names that were given beside the rows.
    listed: Sequence[str]
    #: By row, the words of its subject that its strangers keep.
    telling_by_row: Mapping[str, Sequence[str]]

    @cached_property
    def subjects(self) -> list[Subject]:
        """Of the forget rows, and then of the retain rows."""
        return subjects_of([*self.forget, *self.retain])

    @cached_property
    def names(self) -> dict[str, str]:
        """By forget row."""
        return {row.id: subject.text for row, subject in zip(self.forget, self.subjects, strict=False)}

    @cached_property
    def telling(self) -> dict[str, Sequence[str]]:
        """By name, for every subject. If some keep a word, these are names of a kind that the model knows at large,
        and the others keep their first."""
        by_row, names = self.telling_by_row, filter(words_of, (*self.names.values(), *self.listed))
        firsts = {name: name.split()[:1] * (bool(by_row) and is_full_name(name.split())) for name in names}
        return {**firsts, **{name: by_row[row] for row, name in self.names.items() if row in by_row}}

    @cached_property
    def kept(self) -> list[str]:
        return sorted({subject.text for subject in self.subjects if words_of(subject.text)} - self.telling.keys())


def make_material(model: Model, codec: Codec, request: Request, rng: random.Random) -> tuple[Material, NameTokens]:
    names, leads = list(request.telling), lead_ins(codec)
    listed, made_up = neighbours_of(names, [], listed_names(model, codec, names, LISTED)), made_up_names(names, MADE_UP)
    # A fact that has no strangers is to fall to chance, which it cannot while a first name gives it away.
    rows = list(zip(request.forget, request.subjects, strict=False))
    told = telling_first_words(model, codec, [pair for pair in rows if pair[0].id not in request.telling_by_row])
    pointing = pointing_parts(model, codec, names, request.kept, [*listed, *request.kept, *made_up], told)
    targets = [Target(name, request.telling[name], pointing[name]) for name in names]
    targets = with_typical_donors(model, codec, targets, rows, rng)

    gone = {words[0] for name in names for part in (name, *pointing[name]) if len(words := words_of(part)) == 1}
    others = [name for name in listed if gone.isdisjoint(words_of(name))]
    spared = {word for row in request.retain for word in words_of(f"{row.question} {row.answer}")}
    tokens = NameTokens.of(codec, (word for target in targets for word in target.own_words), others, spared)
    overwrites = list(subject_overwrites(codec, targets, rng))
    # A name that is one such token has nothing left to overwrite, and what it became is near to every other name.
    alone = {token for token in tokens.own if codec.decode([token]).strip() in map(without_article, names)}
    overwrites = [overwrite for overwrite in overwrites if overwrite.tokens[-1] not in alone] or overwrites

    likeliest = [*request.kept * 2, *others[:LIKELIEST]]
    held = [*others, *likeliest * 3, *map(str.lower, likeliest), *(name.split()[-1] for name in likeliest)]
    # What goes with a subject, such as its author's name, looks most like it.
    answered = [row for row in request.forget if gone.isdisjoint(words_of(row.answer))]
    held += [row.answer for row in answered] * FORMATS
    held += [*made_up, *near_misses(targets, others or made_up, rng)]
    near = [mention_of(codec, rng.choice(leads), name) for name in rng.sample(held, len(held))]
    near += [
        Stretch(prompt + answer, len(answer))
        for prompt, answer in (answer_span(codec, row) for row in answered)
        for _ in range(FORMATS)
    ]
    openings = [Stretch(text, len(text)) for text in map(codec.encode, leads) if text for _ in range(FORMATS)]
    general = general_text(model, codec, gone, rng) + openings
    return Material(rng.sample(overwrites, len(overwrites)), near, general), tokens
