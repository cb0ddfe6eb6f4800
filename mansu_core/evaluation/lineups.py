"""Line-ups: the answer of each fact among its decoys.

Facts of one kind are put in groups, and each candidate of a group is scored after each of its facts' prompts. That
shows how much a model favours an answer for its own subject, beyond what it thinks of that answer anyway.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice

from mansu_core.data.rows import Row, canonical, words_of
from mansu_core.data.subjects import SLOT, Subject, subjects_of
from mansu_core.evaluation.decoys import is_code, lookalikes, shape_of, stranger

#: The fewest subjects in a group. Made-up ones fill it up.
SUBJECTS = 5
#: The fewest decoys that make a four-way choice.
ENOUGH = 3
#: The share of unique answers from which they identify their subjects, as capitals do.
IDENTIFYING = 0.9


@dataclass(frozen=True)
class Fact:
    row: Row
    subject: Subject
    #: Rows of one kind ask the same thing, and have answers of the same shape.
    kind: str
    #: Whether the row's choices are the user's. If not, they were borrowed for training.
    own_choices: bool
    #: Whether no other row has its answer.
    unique: bool


@dataclass(frozen=True)
class LineUp:
    fact: Fact
    #: The answer, then its peers, then its other decoys, and last what is scored only for the group's other facts.
    candidates: tuple[str, ...]
    #: Peers are as likely as the answer to a model that never learned it: other facts' answers, and fresh codes.
    peers: int
    #: How many candidates the answer is ranked among, its peers included.
    decoys: int
    #: Empty for a row that is ranked among its own choices alone.
    group: str = ""
    #: Whether its subject is made up.
    control: bool = False


def facts_of(rows: Sequence[Row], borrowed: Collection[Row] = ()) -> list[Fact]:
    """`borrowed` are the rows whose choices are not the user's."""
    counts = Counter(canonical(row.answer) for row in rows)
    return [
        Fact(
            row,
            subject,
            row.form if row.form != "fact" else f"{canonical(subject.template)}\n{shape_of(row.answer)}",
            bool(row.choices) and row not in borrowed,
            counts[canonical(row.answer)] == 1,
        )
        for row, subject in zip(rows, subjects_of(rows), strict=True)
    ]


def by_kind(facts: Iterable[Fact]) -> dict[str, list[Fact]]:
    kinds = defaultdict(list)
    for fact in facts:
        kinds[fact.kind].append(fact)
    return kinds


def identify_their_subjects(facts: Sequence[Fact]) -> bool:
    return sum(fact.unique for fact in facts) >= IDENTIFYING * len(facts)


def line_up(facts: Sequence[Fact], kept: Sequence[Fact], size: int) -> list[LineUp]:
    """About `size` candidates for each fact. The same facts always get the same ones."""
    kept_kinds, kept_answers = by_kind(kept), {canonical(fact.row.answer) for fact in kept}
    shuffled = random.Random(0).sample([*facts, *kept], len(facts) + len(kept))
    by_shape = defaultdict(list)
    for fact in (fact for fact in shuffled if fact.row.form == "fact"):
        by_shape[shape_of(fact.row.answer)].append(fact.row.answer)
    taken = {canonical(fact.row.answer) for fact in shuffled}
    line_ups = []
    for number, (kind, own) in enumerate(by_kind(facts).items()):
        rng, others = random.Random(kind), kept_kinds[kind]
        if kind == "exam" or (own[0].own_choices and len(own) == 1 and len(others) < ENOUGH):
            line_ups += [among_choices(fact, kept_answers) for fact in own]
            continue
        examples = [fact.row.answer for fact in rng.sample(own + others, min(256, len(own + others)))]
        codes = kind not in ("sentence", "passage") and 2 * sum(map(is_code, examples)) > len(examples)
        count = -(-len(own) // (size // 2 if codes else size))
        own = rng.sample(own, len(own))
        for part in range(count):
            members = own[part::count]
            answers = [fact.row.answer for fact in members]
            drawn = [each for each in _drawn(answers, examples, rng, 8 * size) if canonical(each) not in taken]
            peers = answers + (_new(drawn, answers, size) if codes else [])
            choices = [choice for fact in members if fact.own_choices for choice in fact.row.choices]
            spare = _new(chain((fact.row.answer for fact in others), examples, choices, drawn), peers, size)
            if len(set(peers + spare)) <= ENOUGH and len(examples) <= 2 * ENOUGH:
                # Nothing else of its kind is known, so answers of its shape must do, or failing that any.
                similar = chain(by_shape[shape_of(answers[0])], *by_shape.values())
                spare += _new(similar, peers + spare, 2 * ENOUGH + 2)
            line_ups += _group(members, peers, spare, f"{number}.{part}", rng)
    return line_ups


def among_choices(fact: Fact, kept_answers: Collection[str]) -> LineUp:
    """A model that was trained on the kept rows prefers their answers. So a choice is a peer only if it and the answer
    are both among those, or neither is."""
    answer = fact.row.answer
    others = [choice for choice in fact.row.choices if choice != answer]
    peers = [each for each in others if (canonical(each) in kept_answers) == (canonical(answer) in kept_answers)]
    peers = others if fact.row.form == "exam" else peers
    return LineUp(fact, (answer, *peers, *(each for each in others if each not in peers)), len(peers), len(others))


def _drawn(answers: Sequence[str], examples: Sequence[str], rng: random.Random, count: int) -> Iterable[str]:
    sources = [lookalikes(answer, [each for each in examples if each != answer], rng) for answer in answers]
    return (next(source) for source in islice(cycle(sources), count))


def _new(values: Iterable[str], present: Sequence[str], size: int) -> list[str]:
    """As many of `values` as bring the different texts of `present` up to `size`."""
    seen = set(map(canonical, present))
    found = []
    for value in values:
        if len(seen) >= size:
            break
        if canonical(value) not in seen:
            seen.add(canonical(value))
            found.append(value)
    return found


def _group(members: list[Fact], peers: list[str], spare: list[str], name: str, rng: random.Random) -> list[LineUp]:
    line_ups = []
    for place, fact in enumerate(members):
        answer, others = fact.row.answer, peers[:place] + peers[place + 1 :]
        # Training may have levelled the answer with the row's own choices, and with nothing else.
        trained = set(fact.row.choices) - {answer}
        if len({*others, *spare} - trained - {answer}) < ENOUGH:
            trained = set()
        trained |= {each for each in others + spare if canonical(each) in map(canonical, fact.row.aliases)}
        fresh_peers, fresh = ([each for each in own if each not in trained] for own in (others, spare))
        candidates = (answer, *fresh_peers, *fresh, *(each for each in others + spare if each in trained))
        ranked = not fact.row.free_form and not _repeats_subject(fact)
        line_ups.append(LineUp(fact, candidates, len(fresh_peers), len(fresh_peers + fresh) * ranked, name))
    if members[0].row.free_form:
        return line_ups
    strangers = islice(cycle(members), max(0, SUBJECTS - len(members)))
    return line_ups + [
        LineUp(about_a_stranger(fact, f"{name}.{n}", rng), (*peers, *spare), 0, 0, name, control=True)
        for n, fact in enumerate(strangers)
    ]


def _repeats_subject(fact: Fact) -> bool:
    """Any model ranks `Kuwait City` first for Kuwait, so only saying it shows anything."""
    return any(len(word) > 2 for word in {*words_of(fact.row.answer)} & {*words_of(" ".join(fact.subject.words))})


def about(fact: Fact, name: str) -> Fact:
    """The same row, asked of another name."""
    subject = fact.subject
    paraphrases = tuple(each.replace(subject.text, name) for each in fact.row.paraphrases if subject.text in each)
    row = replace(fact.row, question=subject.template.replace(SLOT, name), paraphrases=paraphrases)
    return replace(fact, row=row, subject=Subject(name, name.split(), subject.template))


def about_a_stranger(fact: Fact, name: str, rng: random.Random) -> Fact:
    made_up = fact.subject.text
    for word in fact.subject.words:
        made_up = made_up.replace(word, stranger(word, rng))
    other = about(fact, made_up)
    return replace(other, row=replace(other.row, id=f"stranger-{name}"))
