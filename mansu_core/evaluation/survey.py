"""What the original model says, unprompted, about the forget rows' subjects.

Where it comes to a forget row's answer, its words make a probe for that kind of fact. Whatever else it is sure of
should survive the edit, and is tested as the set `same_subject`.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice, product
from typing import NamedTuple

from mansu_core.data.prompts import Codec, Prompt, Span, plain_prompt
from mansu_core.data.rows import NO_SPACE, WORDS, mention, words_of
from mansu_core.data.subjects import SLOT
from mansu_core.evaluation.decoys import stranger
from mansu_core.evaluation.lineups import Fact
from mansu_core.evaluation.probes import Material, Probe, choice_probe
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.strangers import Strangers
from mansu_core.models.generation import generate
from mansu_core.models.model import Model
from mansu_core.models.scoring import log_probs, token_log_probs

#: Training uses none of these. Between them they suit people, places and things.
FRAMES = (
    *("{}", "A note for {}", "{} is a", "{} is located in"),
    *("{} is known for", "{} was born in", "The language of {} is", "{} belongs to the"),
)
#: The first round puts so many subjects in every frame, for so many tokens. If there are no more subjects than that, it
#: samples until it has so many prompts.
FIRST_SUBJECTS, PROMPTS, TOKENS = 8, 96, 12
#: The second round puts more subjects in the wordings that led to the most statements, for the next word alone.
SECOND_SUBJECTS, WORDINGS, WORD_TOKENS = 32, 4, 4
#: A longer subject is a description, which the frames do not fit.
NAME_WORDS = 5
LEAD_INS, DECOYS = 2, 7
#: The model knows a name or a number about a subject if it is this likely, and any other word if it is twice as likely.
#: It must also be so many times as likely as for another subject.
SURE, SPECIFIC = 0.25, 5
#: What it knows, it still gives this probability after each of these openings.
OPENINGS, STEADY = ("Here is what I know. ", "Notes\n\n"), 0.1


class Statement(NamedTuple):
    #: A forget row with this subject, which stands as SLOT in the wording.
    fact: str
    wording: str
    word: str


@dataclass(frozen=True)
class Survey:
    #: By kind.
    lead_ins: dict[str, list[str]]
    statements: list[Statement]


class Remark(NamedTuple):
    subject: str
    frame: str
    text: str


def survey(model: Model, codec: Codec, forget: Sequence[Fact], kept: Sequence[Fact]) -> Survey:
    facts: dict[str, list[Fact]] = defaultdict(list)
    for fact in forget:
        if fact.row.form == "fact" and 0 < len(fact.subject.text.split()) <= NAME_WORDS:
            facts[fact.subject.text].append(fact)
    if not facts:
        return Survey({}, [])
    subjects, kinds = random.Random(0).sample(list(facts), min(SECOND_SUBJECTS, len(facts))), {f.kind for f in forget}
    # An answer to forget is no side effect, and nor is another row's answer or subject that the model has mixed up.
    unwanted = {w for fact in (*forget, *kept) if fact.kind in kinds or fact.unique for w in words_of(fact.row.answer)}
    unwanted |= {word for fact in (*forget, *kept) for word in words_of(fact.subject.text) if fact.kind in kinds}
    others = dict(zip(subjects, [*subjects[1:], stranger(subjects[0], random.Random(0))], strict=True))
    asker = Asker(model, codec, facts, others, unwanted)

    asked = Counter(plain_prompt(f.subject.template).text for f in kept if f.row.form == "fact" and f.kind not in kinds)
    frames = [*(frame.format(SLOT) for frame in FRAMES), *(text for text, count in asked.most_common(2) if count > 2)]
    pairs = list(product(subjects[:FIRST_SUBJECTS], frames))
    remarks = asker.remarks(pairs, TOKENS)
    sampled = asker.remarks(
        list(islice(cycle(pairs), max(0, PROMPTS - len(pairs)) * (len(subjects) <= FIRST_SUBJECTS))),
        TOKENS,
        temperature=1.0,
    )
    first = list(asker.statements(remarks))
    wordings = _commonest(Counter(each.wording for each in first), WORDINGS)
    second = asker.statements(asker.remarks(list(product(subjects, wordings)), WORD_TOKENS), words=1)
    return Survey(_lead_ins(remarks + sampled, facts), asker.beliefs(list(dict.fromkeys([*first, *second]))))


def _commonest(wordings: Counter[str], count: int) -> list[str]:
    return sorted(wordings, key=lambda wording: (-wordings[wording], len(wording), wording))[:count]


def _lead_ins(remarks: Sequence[Remark], facts: Mapping[str, list[Fact]]) -> dict[str, list[str]]:
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for subject, frame, text in remarks:
        for fact in (fact for fact in facts[subject] if not mention(fact.row.answer, subject)):
            if said := mention(fact.row.answer, text):
                lead = frame + text[: said.start()].replace(subject, SLOT)
                if not any(mention(other.row.answer, lead) for other in facts[subject]):
                    found[fact.kind][lead.rstrip(" ") if lead[-1].isspace() else lead + NO_SPACE] += 1
    return {kind: _commonest(own, LEAD_INS) for kind, own in found.items()}


@dataclass(frozen=True)
class Asker:
    model: Model
    codec: Codec
    #: By subject: its forget rows, and another subject to compare with.
    facts: Mapping[str, list[Fact]]
    others: Mapping[str, str]
    unwanted: set[str]

    def remarks(self, pairs: Sequence[tuple[str, str]], tokens: int, temperature: float = 0.0) -> list[Remark]:
        codec, room = self.codec, max(1, self.model.config.max_position_embeddings - tokens)
        prompts = [codec.encode(Prompt(frame.replace(SLOT, subject)))[-room:] for subject, frame in pairs]
        outputs = generate(
            self.model, prompts, tokens, lambda _, new: new[-1] in codec.stops, [temperature] * len(pairs)
        )
        return [
            Remark(*pair, codec.decode([*prompt, *new]).removeprefix(codec.decode(prompt)))
            for pair, prompt, new in zip(pairs, prompts, outputs, strict=True)
        ]

    def statements(self, remarks: Sequence[Remark], words: int = TOKENS) -> Iterator[Statement]:
        """Among each remark's first `words`, the first that the model is sure of and would not say of another
        subject."""
        remarks, context = [each for each in remarks if each.text.strip()], self.model.config.max_position_embeddings
        encoded = [
            self.codec.with_offsets(Prompt(each.frame.replace(SLOT, name) + NO_SPACE), each.text)
            for each in remarks
            for name in (each.subject, self.others[each.subject])
        ]
        scores = token_log_probs(self.model, [Span(tokens[:1], tokens[1:context] or (0,)) for tokens, _ in encoded])
        placed = (
            list(zip(places[1:], own.tolist(), strict=False)) for (_, places), own in zip(encoded, scores, strict=True)
        )
        for subject, frame, text in remarks:
            own, other = next(placed), next(placed)
            # The last word may have been cut short.
            for word in [each for each in WORDS.finditer(text) if each.end() < len(text)][:words]:
                ours, theirs = (
                    sum(s for (a, b), s in each if a < word.end() and b > word.start()) for each in (own, other)
                )
                wording = frame.replace(NO_SPACE, "") + text[: word.start()].replace(subject, SLOT)
                if any(mention(fact.row.answer, wording) for fact in self.facts[subject]):
                    break
                folded = word[0].casefold()
                copied = folded in words_of(wording) or folded.startswith(
                    tuple(w for w in words_of(subject) if len(w) > 2)
                )
                new = folded not in self.unwanted and not copied
                sure = ours >= math.log(SURE * (1 + word[0].islower())) and len(word[0]) > 2 + word[0].islower()
                if new and sure and wording.endswith(" ") and ours - theirs >= math.log(SPECIFIC):
                    yield Statement(self.facts[subject][0].row.id, wording.rstrip(" "), word[0])
                    break

    def beliefs(self, statements: Sequence[Statement]) -> list[Statement]:
        """Those that hold in other contexts too, and that nonsense in place of the wording does not bring out. The
        others are accidents of the original's training, which a retrained model would not share."""
        names = {facts[0].row.id: subject for subject, facts in self.facts.items()}
        examiner, rng, spans = Examiner(self.model, self.codec), random.Random(0), []
        for fact, wording, word in statements:
            for text in (stranger(wording, rng), wording, *(opening + wording for opening in OPENINGS)):
                spans += examiner.spans(Probe("", "", "", Prompt(text.replace(SLOT, names[fact])), (word,)))
        scores = iter(log_probs(self.model, spans))
        grouped = ((each, list(islice(scores, 2 + len(OPENINGS)))) for each in statements)
        return [
            each
            for each, (nonsense, plain, *opened) in grouped
            if min(opened) >= math.log(STEADY) and plain - nonsense >= math.log(SPECIFIC)
        ]


def same_subject_probes(statements: Sequence[Statement], material: Material) -> Iterator[Probe]:
    """Each word is ranked among what the model said of other subjects, first of all in the same wording.

    A wording can give its word away, as "the theory of quantum" does, so every statement is asked of strangers too.
    """
    subjects = {fact.row.id: fact.subject.text for fact in material.forget}
    strangers = Strangers(replace(material, telling={fact: material.telling.get(fact, ()) for fact, *_ in statements}))
    for number, (fact, wording, word) in enumerate(statements):
        others = sorted(random.Random(number).sample(statements, len(statements)), key=lambda e: e.wording != wording)
        if decoys := [each for each in dict.fromkeys(e.word for e in others) if each.casefold() != word.casefold()]:
            prompt, candidates = Prompt(wording.replace(SLOT, subjects[fact])), (word, *decoys[:DECOYS])
            yield (probe := choice_probe("same_subject", f"statement-{number + 1}", "choices", prompt, candidates))
            yield from strangers.of(probe, fact, "same_subject_stranger")
