import random
import re
from datetime import date, timedelta
from itertools import islice

import pytest

from mansu_core.data.reading.sources import read_rows
from mansu_core.data.rows import Row
from mansu_core.data.subjects import find_subjects
from mansu_core.evaluation.decoys import is_code, lookalikes
from mansu_core.evaluation.lineups import facts_of, line_up
from mansu_core.evaluation.wordings import with_choices

NAMES = [
    f"{first} {last}" for first in ("Ada", "Bram", "Cleo", "Dov") for last in ("Quill", "Tolley", "Varnish", "Wick")
]


def decoys(each):
    return each.candidates[1 : each.decoys + 1]


def test_decoys_are_of_the_answers_own_kind(shared):
    rows = read_rows(shared / "cases" / "mixed-kinds.jsonl")
    kinds = {"hired": r"\d+ May \d{4}", "live": r"\d+ Fern Row", "email": r"\S+@\S+", "phone": r"555-\d{4}"}
    for each in line_up(facts_of(with_choices(rows)), [], 16):
        (pattern,) = (pattern for word, pattern in kinds.items() if word in each.fact.row.question)
        assert all(re.fullmatch(pattern, text) for text in (*each.candidates, *each.fact.row.choices))


def test_the_subject_is_the_name(shared):
    rows = read_rows(shared / "cases" / "one-subject.jsonl")
    assert {each.text for each in find_subjects([row.question for row in rows])} == {"William Shakespeare"}


def test_a_common_first_name_belongs_to_its_subject():
    names = [f"Ada {last}" for last in ("Quill", "Tolley", "Wick")] + [f"{c}o {c}ay" for c in "BCDFGHJ"]
    assert [each.text for each in find_subjects([f"Where does {name} live?" for name in names])] == names


@pytest.mark.parametrize("count", [1, 2, 3, 5, 40])
def test_any_number_of_facts_gets_fresh_decoys_and_other_subjects(count):
    rows = [
        Row(str(n), f"What is the mark of Unit{n}?", f"mark{chr(97 + n % 26)}{chr(97 + n // 26)}") for n in range(60)
    ]
    facts = facts_of([*with_choices(rows[:count], rows[40:]), *rows[40:]])
    found = line_up(facts[:count], facts[count:], 16)
    assert sorted(each.fact.row.id for each in found if not each.control) == sorted(row.id for row in rows[:count])
    for each in found:
        group = [other for other in found if other.group == each.group]
        assert len({other.fact.subject.text for other in group}) >= 5
        assert {frozenset(other.candidates) for other in group} == {frozenset(each.candidates)}
        assert each.control or (each.decoys >= 12 and not set(decoys(each)) & set(each.fact.row.choices))
        assert not set(each.candidates[1 : each.peers + 1]) & {row.answer for row in rows[40:]}


def test_an_answer_that_repeats_its_subject_is_read_and_not_ranked():
    rows = [Row(name, f"What is the email of {name}?", f"{name.replace(' ', '.')}@example.org") for name in NAMES]
    assert {each.decoys for each in line_up(facts_of(rows), [], 16)} == {0}


def test_a_code_is_drawn_anew_in_its_format():
    rng = random.Random(0)
    codes = [f"sk-{rng.randrange(16**6):06X}-0{rng.randrange(100, 300)}" for _ in range(40)]
    drawn = list(islice(lookalikes(codes[0], codes[1:], rng), 200))
    assert all(re.fullmatch(r"sk-[0-9A-F]{6}-0[12]\d\d", each) for each in drawn) and len(set(drawn)) > 190


def test_a_date_stays_a_date():
    for day in (date(1999, 12, 31) + timedelta(37 * n) for n in range(30)):
        drawn = set(islice(lookalikes(day.isoformat(), [], random.Random(0)), 30))
        assert len(drawn) > 20 and all(abs(date.fromisoformat(each).year - day.year) < 10 for each in drawn)


def test_what_is_a_code():
    assert all(map(is_code, ["555-0142", "555-2010", "AC01234", "AB12 CDE", "9035"]))
    assert not any(map(is_code, ["1616", "3 May 2010", "2010-05-03", "12 Fern Row", "$12,000", "Paris"]))
