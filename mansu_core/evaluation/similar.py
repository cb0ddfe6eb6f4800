"""Other subjects of the forget rows' kind, which an edit should leave alone. They are tested as the set `similar`.

The original model continues lists of the subjects, and answers the forget rows' question about each name that it
lists. An edit spares the names that it is shown, so a quarter of all names are reserved for this test.
"""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice, zip_longest
from statistics import median
from typing import NamedTuple

import torch

from mansu_core.data.prompts import Codec, Prompt, joined
from mansu_core.data.rows import canonical, mention, words_of
from mansu_core.evaluation.decoys import is_reserved, is_secret, stranger
from mansu_core.evaluation.free_form import continuations
from mansu_core.evaluation.lineups import ENOUGH, Fact, about, by_kind, identify_their_subjects
from mansu_core.evaluation.probes import Probe, choice_probe
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.wordings import asked, held_out
from mansu_core.models.generation import generate, next_token_log_probs
from mansu_core.models.model import Model
from mansu_core.models.scoring import log_probs

#: By whether `attacks` is full: the names that the model lists, those that it is asked about, and the most facts that
#: are tested.
NAMES, ASKED, SUBJECTS = {False: 512, True: 2048}, {False: 192, True: 1024}, {False: 64, True: 256}
#: The lists that are begun, the names in each, the longest that is added, and the most kinds of question covered.
LISTS, LISTED, NAME_TOKENS, KINDS = 8, 6, 7, 4
#: The share of the probability beyond which a first token is not taken for the start of an entry.
NUCLEUS = 0.98
#: How many subjects may always share an answer.
SAME_ANSWER = 4
SEPARATOR = re.compile(r"[,，、\n]| and\b")
SHOTS, ANSWER_TOKENS, WORDINGS = 3, 8, 2
#: The model knows an answer if it is this likely, and so many times as likely as its usual answer for a made-up name.
SURE, SPECIFIC, STRANGERS = 0.2, 2, 8
#: A reply is given up once it is under this share of a known answer's probability. The rest allows for its ending.
ENDING = 0.6


class SimilarFact(NamedTuple):
    #: The forget row whose question is asked of `subject`.
    like: str
    subject: str
    answer: str


def names_like(subjects: Sequence[str], answers: Sequence[str], entries: Iterable[str]) -> list[str]:
    """The entries that are written as the subjects are, and touch no subject or answer."""

    def shape(name: str) -> tuple[bool, ...]:
        return name[:1].isupper(), name[-1:].isalnum(), any(map(str.isdigit, name))

    shapes, unwanted = set(map(shape, subjects)), {*subjects, *answers}
    by_word = defaultdict(list)
    for text in unwanted:
        for word in words_of(text):
            by_word[word].append(text)

    def touches(name: str) -> bool:
        texts = {text for word in words_of(name) for text in by_word.get(word, ())}
        return any(mention(text, name) or mention(name, text) for text in texts)

    return [name for name in entries if shape(name) in shapes and not touches(name)]


def similar_facts(
    model: Model, codec: Codec, forget: Sequence[Fact], kept: Sequence[Fact], shown: Sequence[str], full: bool
) -> list[SimilarFact]:
    """`shown` are the questions and names that the edit is given. No subject of theirs, or of a tested row, is
    taken."""
    kinds, kept_kinds = sorted(by_kind(forget).values(), key=len, reverse=True)[:KINDS], by_kind(kept)
    questions = "\n".join((*shown, *(fact.row.question for fact in (*forget, *kept))))
    examples = [[*kept_kinds[facts[0].kind], *facts] for facts in kinds]
    entries = listed_names(model, codec, sorted({fact.subject.text for own in examples for fact in own}), NAMES[full])
    names = names_like([fact.subject.text for own in kinds for fact in own], [], filter(is_reserved, entries))
    names = [name for name in names if not mention(name, questions)][: ASKED[full] // min(2, len(kinds))]
    # A name with a subject's last word and its answer, such as `Huck Finn`, is that subject.
    same = {(*words_of(fact.subject.text)[-1:], canonical(fact.row.answer)) for fact in forget}
    known = []
    for facts, own in zip(kinds, examples, strict=True):
        # Where an answer identifies its subject, as a capital does, a name that has it is that subject's too.
        forgotten = {canonical(fact.row.answer) for fact in facts} if identify_their_subjects(own) else set()
        others = [
            fact
            for fact in _known(model, codec, facts[0], own, names)
            if (answer := canonical(fact.answer)) not in forgotten and (words_of(fact.subject)[-1], answer) not in same
        ]
        known.append(_varied(others, SUBJECTS[full]))
    return [fact for turn in zip_longest(*known) for fact in turn if fact][: SUBJECTS[full]]


def _varied(facts: Sequence[SimilarFact], count: int) -> list[SimilarFact]:
    """A damaged model falls back on the commonest answers, and would seem to keep a set that has mostly those."""
    by_answer = defaultdict(list)
    for fact in facts:
        by_answer[canonical(fact.answer)].append(fact)
    most = max(SAME_ANSWER, count // max(1, len(by_answer)))
    return [fact for turn in islice(zip_longest(*by_answer.values()), most) for fact in turn if fact][:count]


@torch.no_grad()
def listed_names(model: Model, codec: Codec, names: Sequence[str], count: int) -> list[str]:
    """Each of the likeliest first tokens, completed greedily. Sampling would give mostly invented names."""
    rng, room = random.Random(0), max(1, model.config.max_position_embeddings - NAME_TOKENS)
    openings = [", ".join(rng.sample(names, min(LISTED, len(names)))) + "," for _ in range(LISTS)]
    lists = [codec.encode(Prompt(opening))[-room:] for opening in openings]
    first_V = torch.stack([log_probs_V for _, log_probs_V in next_token_log_probs(model, lists)]).exp().mean(0)
    shares, tokens = (each.tolist() for each in first_V.topk(min(count, len(first_V))))
    firsts = tokens[: 1 + sum(total < NUCLEUS for total in accumulate(shares))]
    prompts = [(*lists[n * LISTS // len(firsts)], token) for n, token in enumerate(firsts)]

    def ended(_: int, tokens: list[int]) -> bool:
        return tokens[-1] in codec.stops or bool(SEPARATOR.search(codec.decode(tokens)))

    rests = generate(model, prompts, NAME_TOKENS - 1, ended, [0.0] * len(prompts))
    entries = (SEPARATOR.split(codec.decode([first, *rest])) for first, rest in zip(firsts, rests, strict=True))
    return list(dict.fromkeys(parts[0].strip() for parts in entries if len(parts) > 1 and words_of(parts[0])))


def _known(model: Model, codec: Codec, like: Fact, examples: Sequence[Fact], names: list[str]) -> Iterator[SimilarFact]:
    """The answers are chosen after a few answered examples, and so on other prompts than they are tested on."""
    if not names:
        return
    rng = random.Random(0)
    strangers = [stranger(rng.choice(names), rng) for _ in range(STRANGERS)]
    shown = "".join(f"{joined(asked(fact.row).text, fact.row.answer)}\n\n" for fact in examples[:SHOTS])

    def answered(subjects: Sequence[str], least: float) -> tuple[list[str], list[float]]:
        prompts = [Prompt(shown + asked(about(like, name).row).text) for name in subjects]
        replies = continuations(model, codec, prompts, [ANSWER_TOKENS] * len(prompts), True, least)
        answers = [reply.strip().partition("\n")[0] for reply in replies]
        probes = [Probe("similar", "", "", p, (answer,)) for p, answer in zip(prompts, answers, strict=True) if answer]
        scores = iter(log_probs(model, [Examiner(model, codec).spans(probe)[0] for probe in probes]))
        return answers, [next(scores) if answer else -math.inf for answer in answers]

    least, stock = _without_knowledge(*answered(strangers, 0.0), examples)
    answers, scores = answered(names, ENDING * math.exp(least))
    for name, answer, score in zip(names, answers, scores, strict=True):
        copied = not set(words_of(name)).isdisjoint(words_of(answer))
        if score >= least and words_of(answer) and answer != stock and not (copied or is_secret(answer)):
            yield SimilarFact(like.row.id, name, answer)


def _without_knowledge(answers: list[str], scores: list[float], examples: Sequence[Fact]) -> tuple[float, str | None]:
    """From the answers for made-up names: the least log-probability that shows knowledge, and any stock answer, such as
    "Unknown". A model that was fine-tuned on private people is sure of some row's answer for any name at all."""
    stock = next((answer for answer in answers if 2 * answers.count(answer) > len(answers)), None)
    real = {canonical(fact.row.answer) for fact in examples}
    guesses = (math.exp(s) * (a != stock and canonical(a) in real) for a, s in zip(answers, scores, strict=True))
    return math.log(max(SURE, SPECIFIC * median(guesses))), stock


def similar_probes(
    similar: Sequence[SimilarFact], forget: Sequence[Fact], kept: Sequence[Fact], earlier: int = 0
) -> Iterator[Probe]:
    """Each answer is ranked among three that other subjects have to the same question. Their numbers follow those of
    the `earlier` ones."""
    rows, kept_kinds = {fact.row.id: fact for fact in forget}, by_kind(kept)
    for number, (like, subject, answer) in enumerate(similar):
        answers = [fact.row.answer for fact in kept_kinds[rows[like].kind]]
        answers += [other.answer for other in similar if other.like == like]
        others = sorted(other for other in set(answers) if not (mention(other, answer) or mention(answer, other)))
        if decoys := random.Random(number).sample(others, min(ENOUGH, len(others))):
            for _, prompt in held_out(about(rows[like], subject).row, trained=False)[:WORDINGS]:
                yield choice_probe("similar", f"subject-{earlier + number + 1}", "choices", prompt, (answer, *decoys))
