"""Clean and corrupted prompts for attribution, made from rows that carry no annotation."""

import random
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from mansu_core.data.prompts import Codec, Tokens, common_prefix
from mansu_core.data.rows import MIN_ROWS, NO_SPACE, Row, canonical
from mansu_core.data.subjects import distinctive
from mansu_core.errors import InputError
from mansu_core.evaluation.wordings import asked


class Pair(NamedTuple):
    clean: Tokens
    corrupted: Tokens
    correct: int
    wrong: int


def make_pairs(codec: Codec, rows: Sequence[Row], count: int, others: Sequence[Row] = ()) -> list[Pair]:
    """Swap each row's subject for that of a row with another answer, which becomes the wrong answer.

    Very few rows are each paired several times, and with `others` too.
    """
    rng = random.Random(0)
    chosen = sorted(rng.sample(range(len(rows)), min(count, len(rows))))
    if len(rows) < MIN_ROWS:
        chosen, rows = chosen * -(-MIN_ROWS // len(rows)), [*rows, *others]
    prompts = [codec.encode(asked(row)) for row in rows]
    subjects = distinctive(prompts)
    pairs = []
    for index in chosen:
        row, clean = rows[index], prompts[index]
        donors = [i for i in range(len(rows)) if prompts[i] != clean]
        if not donors and row.form == "passage":
            donors = [i for i in range(len(rows)) if i != index]
        rng.shuffle(donors)
        if not donors:
            continue
        donor = min(
            donors,
            key=lambda i: (
                canonical(rows[i].answer) == canonical(row.answer),
                bool({prompts[i][p] for p in subjects[i]} & {clean[p] for p in subjects[index]}),
                abs(len(subjects[i]) - len(subjects[index])),
            ),
        )
        if row.corrupted:
            corrupted = _fitted(clean, codec.encode(asked(row, row.corrupted)))
        elif prompts[donor] == clean:
            # Short records may all begin alike, and then another's ending is what there is to corrupt with.
            corrupted = _fitted(clean, codec.encode(asked(row, rows[donor].answer)))
        else:
            corrupted = _replaced(clean, subjects[index], [prompts[donor][p] for p in subjects[donor]])
        # Or they may all end alike, and then another's beginning is the wrong continuation.
        wrong_ones = [rows[donor].question.removesuffix(NO_SPACE)] if row.form == "passage" else row.choices
        right, *wrongs = codec.spans(asked(row), [row.answer, rows[donor].answer, *wrong_ones])
        for wrong in wrongs:
            shared = common_prefix(right.target, wrong.target)
            if shared < min(len(right.target), len(wrong.target)) and corrupted != clean:
                lead = right.target[:shared]
                pairs.append(Pair(clean + lead, corrupted + lead, right.target[shared], wrong.target[shared]))
                break
    if len(pairs) < 2:
        raise InputError("The forget rows are too alike to corrupt. Give them `corrupted` questions and `choices`.")
    return pairs


def _replaced(tokens: Tokens, positions: Sequence[int], replacement: Sequence[int]) -> Tokens:
    swaps = dict(zip(positions, cycle(replacement)))
    return tuple(swaps.get(position, token) for position, token in enumerate(tokens))


def _fitted(clean: Tokens, corrupted: Tokens) -> Tokens:
    """The user's corruption at the clean prompt's length: the part that differs is cut or repeated."""
    if len(clean) == len(corrupted):
        return corrupted
    shortest = min(len(clean), len(corrupted))
    start = min(common_prefix(clean, corrupted), shortest - 1)
    tail = min(common_prefix(clean[::-1], corrupted[::-1]), shortest - start - 1)
    return _replaced(clean, range(start, len(clean) - tail), corrupted[start : len(corrupted) - tail])
