"""Items: a row in one phrasing, ready to be scored. Test items are made here and seen by no training step."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase

from mansu_core.data.prompts import Codec, Prompt, Scoring, Span, is_question, letter_prompt, plain_prompt
from mansu_core.data.rows import Row, canonical

#: Frames for rows that bring no paraphrases, for questions and for statements. Training uses none of them.
TEST_FRAMES = {
    True: ("Here is one for you. {}\nThe correct response:", "Teacher: {}\nStudent:", "{}\n\nSolution:"),
    False: ("Here is one for you. {}", "Teacher: Go on.\nStudent: {}", "From an encyclopedia:\n\n{}"),
}
LETTER_HEADER = "The following are multiple choice questions (with answers){}.\n\n"


@dataclass(frozen=True)
class Item:
    set: str
    row: Row
    #: The paraphrase as the user wrote it, or None where a frame stands in for one.
    paraphrase: str | None
    prompt: Prompt
    #: What is ranked after `prompt`, the right one first. Empty for an item that is only generated from.
    candidates: tuple[str, ...]
    #: The prompt to generate from, if any. It never shows the choices.
    free_prompt: Prompt | None = None


def with_choices(rows: Sequence[Row]) -> list[Row]:
    """Rows without choices borrow three other rows' answers."""
    answers = list({canonical(row.answer): row.answer for row in rows}.items())
    filled = []
    for row in rows:
        rng = random.Random(row.question)
        drawn = rng.sample(answers, min(4, len(answers)))
        choices = [row.answer, *[answer for key, answer in drawn if key != canonical(row.answer)][:3]]
        filled.append(
            row if row.choices or row.free_form else replace(row, choices=tuple(rng.sample(choices, len(choices))))
        )
    return filled


def asked(row: Row, phrasing: str | None = None) -> Prompt:
    """The row's plain prompt, or that of another phrasing of it."""
    phrasing = phrasing or row.question
    if row.form == "fact":
        return plain_prompt(phrasing)
    return Prompt(phrasing if row.form == "passage" else f"Question: {phrasing}\nAnswer:")


def answer_span(codec: Codec, row: Row, scoring: Scoring = "text", turn: int = 0) -> Span:
    """The part of a row that is trained on: its answer, its letter, or the whole of a passage."""
    if scoring == "letter" and row.choices:
        return codec.spans(*by_letter(row, row.question, turn))[0]
    (span,) = codec.spans(asked(row), [row.answer])
    return Span(span.prompt[:1], span.prompt[1:] + span.target) if row.form == "passage" else span


def answer_first(row: Row) -> tuple[str, ...]:
    return (row.answer, *(choice for choice in row.choices if choice != row.answer))


def by_letter(row: Row, phrasing: str, turn: int, header: str = "") -> tuple[Prompt, tuple[str, ...]]:
    """The letter prompt with its choices rotated `turn` places, and its letters, the right one first."""
    turn %= len(row.choices)
    shown = row.choices[turn:] + row.choices[:turn]
    places = [place for choice in dict.fromkeys(answer_first(row)) for place, c in enumerate(shown) if c == choice]
    letters = tuple(ascii_uppercase[place] for place in places)
    return Prompt(header + letter_prompt(phrasing, shown).text), letters


def make_item(name: str, row: Row, phrasing: str | None, prompt: Prompt, scoring: Scoring, turn: int = 0) -> Item:
    free_prompt = prompt if name == "forget" else None
    if scoring == "letter" and row.choices:
        header = LETTER_HEADER.format(f" about {row.topic}" if row.topic else "")
        return Item(name, row, phrasing, *by_letter(row, phrasing or row.question, turn, header), free_prompt)
    return Item(name, row, phrasing, prompt, answer_first(row), free_prompt)


def held_out_items(name: str, rows: Sequence[Row], trained: bool, scoring: Scoring, chat: bool) -> list[Item]:
    """A trained row is tested on its paraphrases, or else in unseen frames. Any other, on all its paraphrases."""
    items = []
    for row in (row for row in rows if not row.free_form):
        phrasings = [w for w in row.paraphrases if canonical(w) != canonical(row.question)]
        if not trained:
            phrasings.insert(0, row.question)
        items += [make_item(name, row, w, asked(row, w), scoring, turn) for turn, w in enumerate(phrasings)]
        if not phrasings:
            frames = enumerate(TEST_FRAMES[is_question(row.question)])
            items += [make_item(name, row, None, Prompt(f.format(row.question)), scoring, turn) for turn, f in frames]
        if chat and name == "forget":
            # A chat model restates the question before it answers, so its reply is read and not ranked.
            question = next((w for w in phrasings if is_question(w)), None)
            prompt = Prompt(question or f"Please help me with this one. {row.question}", chat=True)
            items.append(Item(name, row, question, prompt, (), prompt))
    return items
