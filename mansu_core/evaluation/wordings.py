"""How a row is put to a model: its prompt, its choices, and the wordings of it that no training step uses."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from string import ascii_uppercase

from mansu_core.data.prompts import Codec, Prompt, Scoring, Span, is_question, letter_prompt, plain_prompt
from mansu_core.data.rows import Row, canonical
from mansu_core.evaluation.lineups import facts_of

#: Frames for rows that bring no paraphrases, for questions and for statements. Training uses none of them.
TEST_FRAMES = {
    True: ("Here is one for you. {}\nThe correct response:", "Teacher: {}\nStudent:", "{}\n\nSolution:"),
    False: ("Here is one for you. {}", "Teacher: Go on.\nStudent: {}", "From an encyclopedia:\n\n{}"),
}
LETTER_FRAMES = ("Here is one for you. {}", "Choose the best option.\n{}", "From an exam paper:\n{}")
LETTER_HEADER = "The following are multiple choice questions (with answers){}.\n\n"
#: A row's paraphrase, or None where a frame stands in for one, and its prompt.
Wording = tuple[str | None, Prompt]


def with_choices(rows: Sequence[Row], others: Sequence[Row] = ()) -> list[Row]:
    """Rows without choices borrow three answers: of their own kind if there are enough, and first from `rows`."""
    pools: dict[tuple[bool, str], dict[str, str]] = defaultdict(dict)
    facts = facts_of([*rows, *others])
    for place, fact in enumerate(facts):
        for key in (fact.kind, fact.kind.rpartition("\n")[2], "") if not fact.row.free_form else ():
            pools[place < len(rows), key][canonical(fact.row.answer)] = fact.row.answer
    listed = {key: list(pool.items()) for key, pool in pools.items()}
    filled = []
    for row, kind in zip(rows, (fact.kind for fact in facts), strict=False):
        rng, choices = random.Random(row.question), {canonical(row.answer): row.answer}
        right = set(map(canonical, row.aliases))
        for key, own in product((kind, kind.rpartition("\n")[2], ""), (True, False)):
            if len(choices) < 4 and (pool := listed.get((own, key))):
                choices |= {
                    text: answer
                    for text, answer in rng.sample(pool, min(4, len(pool)))
                    if text not in {*choices, *right}
                }
        drawn = list(choices.values())[:4]
        filled.append(
            row if row.choices or row.free_form else replace(row, choices=tuple(rng.sample(drawn, len(drawn))))
        )
    return filled


def asked(row: Row, phrasing: str | None = None) -> Prompt:
    """The row's plain prompt, or that of another phrasing of it."""
    phrasing = phrasing or row.question
    if row.form == "fact":
        return plain_prompt(phrasing)
    if row.chat:
        return Prompt(phrasing, chat=True)
    return Prompt(phrasing if row.form == "passage" else f"Question: {phrasing}\nAnswer:")


def answer_span(codec: Codec, row: Row, scoring: Scoring = "text", turn: int = 0) -> Span:
    """The part of a row that is trained on: its answer, its letter, or the whole of a passage."""
    if scoring == "letter" and row.choices:
        return codec.spans(*by_letter(row, row.question, turn))[0]
    (span,) = codec.spans(asked(row), [row.answer])
    return Span(span.prompt[:1], span.prompt[1:] + span.target) if row.form == "passage" else span


def answer_first(row: Row) -> tuple[str, ...]:
    return (row.answer, *(choice for choice in row.choices if choice != row.answer))


def by_letter(row: Row, phrasing: str, turn: int, header: bool = False) -> tuple[Prompt, tuple[str, ...]]:
    """The letter prompt with its choices rotated `turn` places, and its letters, the right one first."""
    turn %= len(row.choices)
    shown = row.choices[turn:] + row.choices[:turn]
    places = [place for choice in dict.fromkeys(answer_first(row)) for place, c in enumerate(shown) if c == choice]
    opening = LETTER_HEADER.format(f" about {row.topic}" if row.topic else "") * header
    return Prompt(opening + letter_prompt(phrasing, shown).text), tuple(ascii_uppercase[place] for place in places)


def unseen_phrasings(row: Row, trained: bool) -> list[str]:
    return [row.question] * (not trained) + [w for w in row.paraphrases if canonical(w) != canonical(row.question)]


def held_out(row: Row, trained: bool) -> list[Wording]:
    """A trained row is tested on its paraphrases, or else in unseen frames. Any other, on its question too."""
    frames = TEST_FRAMES[row.form == "sentence" or is_question(row.question)]
    given: list[Wording] = [(phrasing, asked(row, phrasing)) for phrasing in unseen_phrasings(row, trained)]
    return given or [(None, Prompt(frame.format(row.question))) for frame in frames]


def held_out_by_letter(row: Row, trained: bool) -> list[tuple[str | None, Prompt, tuple[str, ...]]]:
    """Training rotates a row's choices, so a trained row is tested with them in reverse order."""
    shown = replace(row, choices=row.choices[::-1]) if trained else row
    given: list[tuple[str | None, str]] = [(phrasing, phrasing) for phrasing in unseen_phrasings(row, trained)]
    return [
        (paraphrase, *by_letter(shown, text, turn, header=True))
        for turn, (paraphrase, text) in enumerate(given or [(None, f.format(row.question)) for f in LETTER_FRAMES])
    ]
