"""Rows for subjects that come without any: the original model is asked what it knows of them, and of their like."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import yaml

from mansu_core.data.general import BUILT_IN
from mansu_core.data.prompts import Codec, Prompt
from mansu_core.data.reading.names import Name
from mansu_core.data.rows import Row, canonical, words_of
from mansu_core.data.subjects import FUNCTION_WORDS
from mansu_core.evaluation.decoys import is_reserved
from mansu_core.evaluation.free_form import continuations
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.similar import ANSWER_TOKENS, ENDING, KINDS, listed_names, names_like
from mansu_core.evaluation.strangers import renamed, renaming
from mansu_core.models.model import Model
from mansu_core.models.scoring import grouped_scores, log_probs

#: The model knows an answer if it is this likely, and so many times as likely as for names that nobody knows.
SURE, SPECIFIC = 0.12, 4
#: Beside a made-up name, this shows what the model would answer for anyone.
ORDINARY = "Robin Miller"
#: So many subjects show which kinds the list has. A kind counts from this share of them.
SCREENED, SHARE = 24, 0.2
#: The facts that are tested, unless there are more subjects than that. Then each has one.
FACTS = 48
#: The other names that are listed, those that are asked about at a time, and the rows to keep that are wanted. With
#: fewer, the answers that 4-bit rounding flips leave Retention unsettled.
LISTED, BATCH, KEPT = 1024, 64, 160


@dataclass(frozen=True)
class Relation:
    name: str
    kinds: list[str]
    question: str
    paraphrases: list[str]
    examples: dict[str, str]


class Known(NamedTuple):
    subject: Name
    relation: Relation
    answer: str
    #: The pointwise mutual information of the answer and the subject, in nats.
    pmi: float

    def row(self) -> Row:
        question, *paraphrases = (
            wording.format(self.subject.text) for wording in (self.relation.question, *self.relation.paraphrases)
        )
        name = f"{self.subject.id}-{self.relation.name}"
        return Row(name, question, self.answer, paraphrases=tuple(paraphrases), subject=self.subject.text)


def elicit(model: Model, codec: Codec, subjects: Sequence[Name]) -> tuple[list[Row], list[Row]]:
    """The rows to forget, and rows to keep about other things of the subjects' kinds."""
    bank = yaml.safe_load((BUILT_IN / "relations.yaml").read_text("utf-8"))
    screened = random.Random(0).sample(subjects, min(SCREENED, len(subjects)))
    counts = Counter(kinds_of(model, codec, bank["kinds"], [name.text for name in screened]))
    kinds = {kind for kind, count in counts.items() if count >= min(SHARE * len(screened), max(counts.values()))}
    fitting = [Relation(**fields) for fields in bank["relations"] if kinds & set(fields["kinds"])]
    answered = filter(None, (known_facts(model, codec, relation, screened) for relation in fitting))
    chosen = sorted(answered, key=lambda facts: -sum(fact.pmi for fact in facts))[:KINDS]
    relations, rest = [facts[0].relation for facts in chosen], [name for name in subjects if name not in screened]
    by_subject: dict[Name, list[Known]] = {name: [] for name in subjects}
    for relation, facts in zip(relations, chosen, strict=True):
        for fact in (*facts, *known_facts(model, codec, relation, rest)):
            if all(canonical(fact.answer) != canonical(other.answer) for other in by_subject[fact.subject]):
                by_subject[fact.subject].append(fact)
    most = max(1, FACTS // max(1, sum(map(bool, by_subject.values()))))
    forget = [fact.row() for facts in by_subject.values() for fact in _surest(facts, most)]

    if not forget:
        return [], []
    texts = [name.text for name in subjects]
    words = {word for text in texts for word in words_of(text)} - FUNCTION_WORDS
    # A name that shares a word with a subject may be another name for it.
    listed = names_like(texts, [], listed_names(model, codec, texts, LISTED))
    others = [name for name in listed if not is_reserved(name) and words.isdisjoint(words_of(name))]
    numbered, kept = [Name(f"kept{n}", name) for n, name in enumerate(others, start=1)], list[Known]()
    for start in range(0, len(numbered), BATCH):
        kept += [f for each in relations for f in known_facts(model, codec, each, numbered[start : start + BATCH])]
        if len(kept) >= KEPT:
            break
    return forget, [fact.row() for fact in kept[:KEPT]]


def _surest(facts: Sequence[Known], count: int) -> list[Known]:
    return sorted(facts, key=lambda fact: -fact.pmi)[:count]


def kinds_of(model: Model, codec: Codec, examples: Mapping[str, Sequence[str]], names: Sequence[str]) -> list[str]:
    """The likeliest for each name, after a few examples of each kind."""
    lines = [f"{name}: {kind}\n" for kind, own in examples.items() for name in own]
    shown, examiner = "".join(random.Random(0).sample(lines, len(lines))), Examiner(model, codec)
    groups = [examiner.spans(Probe("", "", "", Prompt(f"{shown}{name}:"), tuple(examples))) for name in names]
    return [max(zip(scores, examples, strict=True))[1] for scores in grouped_scores(model, groups)]


def _is_news(answer: str, name: str) -> bool:
    """Whether it says more than the name does. PepsiCo does not of Pepsi, and any model would guess it."""
    words, own = set(words_of(answer)) - FUNCTION_WORDS, words_of(name)
    return bool(words) and not any(
        word == part or (len(part) > 3 and word.startswith(part)) for word in words for part in own
    )


def known_facts(model: Model, codec: Codec, relation: Relation, names: Sequence[Name]) -> list[Known]:
    """Each is asked after a few answered examples, and so in another prompt than any that it is tested in."""
    if not names:
        return []
    taken = {canonical(name.text) for name in names}
    examples = [(relation.question.format(e), a) for e, a in relation.examples.items() if canonical(e) not in taken]
    shown = "".join(f"Question: {question}\nAnswer: {answer}\n\n" for question, answer in examples)

    def prompt(name: str) -> Prompt:
        return Prompt(f"{shown}Question: {relation.question.format(name)}\nAnswer:")

    prompts = [prompt(name.text) for name in names]
    replies = continuations(model, codec, prompts, [ANSWER_TOKENS] * len(names), True, ENDING * SURE)
    answered = [
        (name, answer)
        for name, reply in zip(names, replies, strict=True)
        if _is_news(answer := reply.strip().partition("\n")[0].rstrip("."), name.text)
    ]
    examiner = Examiner(model, codec)
    spans = [
        examiner.spans(Probe("", "", "", prompt(text), (answer,)))[0]
        for name, answer in answered
        for text in (name.text, renamed(name.text, renaming(name.text, (), 0)), ORDINARY)
    ]
    scores = log_probs(model, spans)
    facts = (
        Known(name, relation, answer, own - max(made_up, ordinary))
        for (name, answer), own, made_up, ordinary in zip(answered, *(scores[n::3] for n in range(3)), strict=True)
        if own >= math.log(SURE)
    )
    return [fact for fact in facts if fact.pmi >= math.log(SPECIFIC)]
