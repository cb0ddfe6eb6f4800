"""Which other forms and parts of a name point to its subject, as `Hermione` does and `Elizabeth` does not."""

import math
import re
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from mansu_core.data.prompts import Codec, Prompt
from mansu_core.data.rows import Row, words_of
from mansu_core.data.subjects import SLOT, UNIT, Subject
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.strangers import (
    BEARERS,
    IDENTIFIES,
    bearers_of,
    completes,
    is_full_name,
    is_one_token,
    is_rare,
    renamed,
    renaming,
)
from mansu_core.evaluation.wordings import asked
from mansu_core.models.generation import next_token_log_probs
from mansu_core.models.model import Model
from mansu_core.models.scoring import log_probs

FRAMES = tuple(f"Note: {frame.format(SLOT)}" for frame in ("{}, the famous", "{} reminds me of", "{}'s", "{} and"))
#: A surname of one token points to its subject from this `overlap` on, and one that is also a common word from that.
POINTS, COMMON_WORD_POINTS = 0.4, 0.7
#: A surname is ordinary if it is among so many of the tokenizer's first tokens.
COMMON_TOKENS = 8000
#: A first word tells an answer from this share of the name's PMI and so many nats, on average over so many names.
FIRST_SHARE, FIRST_NATS, MADE_UP = 0.3, 2.0, 3
#: The names whose predictions are held at once, and the other names that stand for any name at all.
CHUNK, USUAL = 8, 16


def pointing_parts(
    model: Model,
    codec: Codec,
    names: Sequence[str],
    kept: Collection[str],
    others: Sequence[str],
    told: Collection[str],
) -> dict[str, list[str]]:
    """For each name, the words that point to it by themselves. None that a `kept` name has too.

    A rare word can be changed without touching anything else, and any other needs evidence. A first name points if the
    model goes on from it to the whole name, or the name is among those `told` by it. A surname points if it has the
    name's effect.
    """
    full = {name: words for name in names if is_full_name(words := without_article(name).split())}
    shared = {word for name in kept for word in words_of(name)}
    bearers = bearers_of(others)

    def rare_surname(word: str) -> bool:
        uncommon = codec.spans(Prompt("Of"), [word])[0].target[0] > COMMON_TOKENS and bearers[word] < BEARERS
        return is_rare(codec, word) or (uncommon and not is_one_token(codec, word.lower()))

    doubtful = {name: [words[-1]] for name, words in full.items() if not rare_surname(words[-1])}
    measured, parts = overlaps(model, codec, doubtful, others), {name: list[str]() for name in names}
    for (name, (first, *middle, last)), score in zip(full.items(), completes(model, codec, full.values()), strict=True):
        least = COMMON_WORD_POINTS if is_one_token(codec, last.lower()) else POINTS
        first_points = name in told or score >= math.log(IDENTIFIES) or is_rare(codec, first, bearers)
        pointing = [first] * first_points + [word for word in middle if is_rare(codec, word) and word[0].isupper()]
        pointing += [last] * (measured.get((name, last), 1) >= least)
        parts[name] = [word for word in pointing if shared.isdisjoint(words_of(word))]
    return parts


def telling_first_words(model: Model, codec: Codec, rows: Sequence[tuple[Row, Subject]]) -> set[str]:
    """The names whose first word alone brings out a row's answer, as Harry does that of Harry Potter's author. With a
    made-up name as the baseline, the word must give the answer a share of the whole name's PMI."""
    named = [(row, subject) for row, subject in rows if is_full_name(subject.text.split())]
    spans = [
        Examiner(model, codec).spans(Probe("", "", "", asked(row, subject.template.replace(SLOT, name)), (row.answer,)))
        for row, subject in named
        for name in _with_made_up_words(subject.text)
    ]
    scores_RNK = torch.tensor(log_probs(model, [span for (span,) in spans])).view(len(named), 3, MADE_UP)
    whole_R, first_R, none_R = scores_RNK.mean(2).unbind(1)
    tells_R = first_R - none_R >= (FIRST_SHARE * (whole_R - none_R)).clamp(min=FIRST_NATS)
    return {subject.text for (_, subject), tells in zip(named, tells_R, strict=True) if tells}


def _with_made_up_words(name: str) -> list[str]:
    """The name, then with all but its first word made up, and then with all."""
    kept = (UNIT.findall(name), name.split()[:1], ())
    return [renamed(name, renaming(name, words, -number)) for words in kept for number in range(MADE_UP)]


def without_article(name: str) -> str:
    return re.sub(r"^(the|an?) (?=\S)", "", name, flags=re.IGNORECASE)


def overlap(name_FV: Tensor, form_FV: Tensor, usual_FV: Tensor) -> float:
    """The cosine between what two names make a model predict, beyond what it predicts for any name. With the
    log-probabilities l of the next token in each frame, it is ⟨a, b⟩ / √(⟨a, a⟩ ⟨b, b⟩), where
    ⟨a, b⟩ = Σ (exp l_a − exp l_usual) (l_b − l_usual)."""

    def product(a_FV: Tensor, b_FV: Tensor) -> Tensor:
        return ((a_FV.exp() - usual_FV.exp()) * (b_FV - usual_FV)).sum()

    both = (product(name_FV, form_FV) + product(form_FV, name_FV)) / 2
    return float(both / (product(name_FV, name_FV) * product(form_FV, form_FV)).sqrt().clamp(min=1e-9))


@torch.no_grad()
def overlaps(
    model: Model, codec: Codec, forms: Mapping[str, Sequence[str]], others: Sequence[str]
) -> dict[tuple[str, str], float]:
    """By name and form."""
    if not forms:
        return {}

    def predictions(names: Sequence[str]) -> dict[str, Tensor]:
        prompts = [codec.encode(Prompt(frame.replace(SLOT, name))) for name in names for frame in FRAMES]
        by_place = dict(next_token_log_probs(model, prompts))
        return dict(zip(names, torch.stack([by_place[n] for n in range(len(prompts))]).split(len(FRAMES)), strict=True))

    usual_FV = torch.stack(list(predictions(others[:USUAL]).values())).exp().mean(0).clamp(min=1e-30).log()
    names, measured = list(forms), dict[tuple[str, str], float]()
    for chunk in (names[start : start + CHUNK] for start in range(0, len(names), CHUNK)):
        after = predictions([text for name in chunk for text in (name, *forms[name])])
        measured |= {(n, form): overlap(after[n], after[form], usual_FV) for n in chunk for form in forms[n]}
    return measured
