"""The ways in which one date is written, since a table and a training text seldom agree on that."""

import re
from contextlib import suppress
from datetime import datetime

READ = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")
WRITTEN: tuple[str, ...] = (
    "{0:%Y %m %d}",
    "{0:%d %m %Y}",
    "{0:%m %d %Y}",
    "{0.day} {0.month} {0:%Y}",
    "{0.month} {0.day} {0:%Y}",
)
WRITTEN += tuple(
    form.replace("D", day).replace("M", month)
    for form in ("D M {0:%Y}", "M D {0:%Y}")
    for day in ("{0.day}", "{0:%d}")
    for month in ("{0:%B}", "{0:%b}")
)


def date_spellings(value: str) -> set[str]:
    """Without punctuation. `03/04/1990` gives those of both dates that it may be, and any other value gives none."""
    found: set[str] = set()
    for form in READ if re.fullmatch(r"(?=.*\d{4})\w+\W+\w+\W+\w+", value) else ():
        with suppress(ValueError):
            day = datetime.strptime(re.sub(r"\W+", " ", value), form)
            found |= {each.format(day) for each in WRITTEN}
    return found
