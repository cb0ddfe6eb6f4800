"""Dates however they are written, since a table and a training text seldom agree on that. A date is known by a key,
which leaves out the century as many texts do."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from mansu_core.deletion.words import Words

#: The languages whose names of months are known.
LANGUAGES = (
    "en ar bg bn ca cs da de el es et fa fi fr he hi hr hu id it lt lv ms nb nl pl pt ro ru sk sl sr sv sw ta tr uk ur"
)
#: What may stand between a day, a month and a year, and what may follow in a timestamp.
FILLERS = frozenset(Words("st nd rd th of the de del er o 年 月 日 년 월 일 tháng năm").words)
TIME = re.compile(r"(\d|t|z|am|pm|utc|[a-z]{1,3}t)*")
#: The places of the year, the month and the day.
ORDERS = ((0, 1, 2), (2, 1, 0), (2, 0, 1))


@cache
def months() -> dict[str, set[int]]:
    """By number, and by name as the CLDR has it."""
    from babel.dates import get_month_names

    numbers = defaultdict(set, {f"{n:0{width}}": {n} for n in range(1, 13) for width in (1, 2)} | {"sept": {9}})
    forms: tuple[Any, ...] = (("wide", "format"), ("wide", "stand-alone"), ("abbreviated", "format"))
    for names in (get_month_names(width, use, locale) for locale in LANGUAGES.split() for width, use in forms):
        for number, name in names.items():
            for word in (word for word in Words(name).words[-1:] if len(word) > 2):
                numbers[word].add(number)
    return dict(numbers)


def dates_at(words: Sequence[str], first: int) -> Iterator[tuple[str, int]]:
    """The key and the last word of each date that may start at this word. `03/04/1990` is two, and one whose month
    is named is also given without its year."""
    by_name, word = months(), words[first]
    if not (word.isdecimal() or word in by_name):
        return
    if len(word) == 8 and word.isdecimal():
        yield f"@{word[2:4]}-{int(word[4:6])}-{int(word[6:])}", first
    places = [n for n in range(first, min(first + 7, len(words))) if words[n] not in FILLERS][:3]
    parts = [words[n] for n in places] + ["", ""]
    for year, month, day in ([parts[n] for n in order] for order in ORDERS):
        for number in by_name.get(month, ()) if day.isdecimal() and len(day) <= 2 and 1 <= int(day) <= 31 else ():
            if year.isdecimal() and (len(year) == 4 or (len(year) == 2 and year is not word)):
                yield f"@{year[-2:]}-{number}-{int(day)}", places[2]
            if not month.isdecimal() and year is not word:
                yield f"@-{number}-{int(day)}", places[1]


def dates_of(value: str) -> set[str]:
    """The keys of a value that is a date with its whole year, and perhaps a time. Any other value has none."""
    if len(value) > 40 or not re.search(r"(?<!\d)(1[89]|2[01])\d\d(?!\d)", value):
        return set()
    words = Words(value).words
    return {
        key
        for key, last in dates_at(words, 0)
        if key[1] != "-" and last and TIME.fullmatch("".join(word for word in words[last + 1 :] if word not in FILLERS))
    }


def without_year(key: str) -> str:
    return f"@{key[3:]}"
