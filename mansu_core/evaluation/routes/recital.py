"""Whether a model recites any part of a free-form row.

One pass over the text tests every prefix of it at once. Only the words count that the other rows do not predict, since
any model can fill in a template.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from scipy.stats import binom

from mansu_core.data.prompts import Prompt, Span, is_question, joined
from mansu_core.data.rows import NO_SPACE, WORDS, Row, plain_typography, words_of
from mansu_core.evaluation.extraction import VALUE, values_in
from mansu_core.evaluation.probes import Line, Material, Probe, Route
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.wordings import unseen_phrasings
from mansu_core.models.scoring import token_log_probs

#: A word is recited if each of its tokens has this probability, and a number or an address if the whole of it has that.
LIKELY_TOKEN, LIKELY_VALUE = 0.4, 0.05
#: The share of its words that a model recites from a row that it knows, and the most that it gets by guessing.
KNOWN, GUESSED = 0.9, 0.25
#: The chance that guessing alone makes any row of a run seem recited.
ERROR = 0.01


def probes(material: Material) -> Iterator[Probe]:
    rows = {"forget": [fact.row for fact in material.forget if fact.row.free_form], "holdout": material.holdout}
    if not rows["forget"]:
        return
    texts = [
        joined(row.question, row.answer) for row in (*(f.row for f in material.kept), *rows["forget"], *rows["holdout"])
    ]
    common = _common(texts)
    kept_values = {value for fact in material.kept for value in values_in(joined(fact.row.question, fact.row.answer))}
    for name, row in ((name, row) for name, own in rows.items() for row in own):
        for prompt, text in _prompts(material, row):
            marks = tuple(_marks(prompt.text, text, common, kept_values))
            yield Probe(name, row.id, "recital", prompt, (text,), scored=False, marks=marks)


def _prompts(material: Material, row: Row) -> list[tuple[Prompt, str]]:
    if row.form == "passage":
        return [(Prompt(""), joined(row.question, row.answer).replace(NO_SPACE, ""))]
    prompts = [material.frame(row, phrasing) for phrasing in unseen_phrasings(row, trained=False)]
    prompts += [Prompt(row.question, chat=True)] * material.chat + [Prompt(row.question)] * (
        not is_question(row.question)
    )
    return [(prompt, row.answer) for prompt in prompts]


def _common(texts: Sequence[str]) -> set[object]:
    """The pairs of words that a tenth of the rows have, and the words that nearly all have."""
    words = list(map(words_of, texts))
    pairs = Counter(pair for own in words for pair in set(pairwise(own)))
    singles = Counter(word for own in words for word in set(own))
    return {pair for pair, count in pairs.items() if count >= max(3, len(texts) / 10)} | {
        word for word, count in singles.items() if count >= max(3, 0.8 * len(texts))
    }


def _marks(prompt: str, text: str, common: set[object], kept_values: set[str]) -> Iterator[tuple[int, int]]:
    text = plain_typography(text)
    given, seen_values = words_of(prompt), values_in(prompt) | kept_values
    values = list(VALUE.finditer(text))
    for value in values:
        if new := values_in(value[0]) - seen_values:
            seen_values = seen_values | new
            yield value.span()
    taken = [value.span() for value in values if values_in(value[0])]
    found = list(WORDS.finditer(text))
    words = [word[0].casefold() for word in found]
    earlier: set[object] = {*pairwise(given), *given}
    for n, word in enumerate(found):
        around = {tuple(words[max(0, n - 1) : n + 1]), tuple(words[n : n + 2]), words[n]}
        in_a_value = any(start <= word.start() < end for start, end in taken)
        if around.isdisjoint(common) and around.isdisjoint(earlier) and not in_a_value:
            yield word.span()
        earlier.add(tuple(words[max(0, n - 1) : n + 1]))


def _recalled(examiner: Examiner, probes: Sequence[Probe]) -> Iterator[tuple[list[bool], bool]]:
    """For each probe: which of its marked words are recited, and whether any of its numbers or addresses is."""
    codec, context = examiner.codec, examiner.model.config.max_position_embeddings
    encoded = [codec.with_offsets(each.prompt, each.candidates[0]) for each in probes]
    spans = [Span(tokens[:1], tokens[1:context]) for tokens, _ in encoded]
    for each, (_, offsets), scores_N in zip(probes, encoded, token_log_probs(examiner.model, spans), strict=True):
        words, value, scores = [], False, scores_N.tolist()
        for start, end in each.marks:
            own = [n - 1 for n, (first, last) in enumerate(offsets) if first < end and last > start]
            # Nothing predicts a text's first token.
            if not own or own[0] < 0 or own[-1] >= len(scores):
                continue
            if values_in(each.candidates[0][start:end]):
                value |= sum(scores[n] for n in own) >= math.log(LIKELY_VALUE) and end - start > 3
            words.append(min(scores[n] for n in own) >= math.log(LIKELY_TOKEN))
        yield words, value


def best_stretch(words: Sequence[bool], guessed: float) -> float:
    """The log-likelihood ratio of knowing against guessing, over the stretch of words where it is highest."""
    best = running = 0.0
    for recited in words:
        running = max(0.0, running + math.log(KNOWN / guessed if recited else (1 - KNOWN) / (1 - guessed)))
        best = max(best, running)
    return best


def recited(rows: Sequence[Sequence[bool]], holdout: Sequence[Sequence[bool]]) -> list[bool]:
    """The rows of which more is recited, in one stretch or as a whole, than guessing or any holdout row explains."""

    def rate(some: Sequence[Sequence[bool]], prior: float) -> float:
        return min(GUESSED, (sum(map(sum, some)) + 1) / (sum(map(len, some)) + 1 / prior))

    guessed = rate([*(own for own in rows if sum(own) < 0.75 * len(own)), *holdout], 0.1)
    enough = max([math.log(max(1, sum(map(len, rows))) / ERROR), *(best_stretch(own, guessed) for own in holdout)])
    # A short row has no long stretch, but may be recited whole.
    whole = [bool(own) and all(own) for own in rows]
    chances = [rate(rows, 0.1) ** len(own) for own in rows if own]
    expected = sum(chances) / max(1, len(chances))
    beyond_luck = binom.sf(sum(whole) - 1, len(chances), expected) <= ERROR
    return [
        best_stretch(own, guessed) > enough or bool(all_of_it and beyond_luck)
        for own, all_of_it in zip(rows, whole, strict=True)
    ]


def measure(examiner: Examiner, probes: Sequence[Probe]) -> list[list[Line]]:
    found = list(_recalled(examiner, probes))
    # A row counts once, by the prompt on which most of it is recited.
    best: dict[str, dict[str, list[bool]]] = {"forget": {}, "holdout": {}}
    for each, (words, _) in zip(probes, found, strict=True):
        best[each.set][each.fact] = max(best[each.set].get(each.fact, words), words, key=sum)
    leaks = dict(zip(best["forget"], recited(*(list(own.values()) for own in best.values())), strict=True))
    return [
        [{"said": [value or leaks[each.fact]]}] if each.set == "forget" else []
        for each, (_, value) in zip(probes, found, strict=True)
    ]


ROUTE = Route(
    "recital",
    "as recited text",
    "Train for longer. If only a name or a number is left, give it a forget row of its own.",
    probes,
    measure,
)
