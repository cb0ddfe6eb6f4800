"""A list of subjects: a name on each line, and after it any other names for the same subject."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from mansu_core.data.reading.files import DELIMITED, PLAIN, SUFFIXES, read_text
from mansu_core.data.rows import canonical, words_of
from mansu_core.errors import InputError

MAX_NAMES, MAX_CHARACTERS = 10_000, 100
HEADER = re.compile(r"((other |full )?names?|subjects?|aliases):?", re.IGNORECASE)
#: A header must be among this many lines that are not empty.
TITLE_LINES = 5
BULLET = re.compile(r"^\s*([-*•]|\d{1,5}[.)])\s+")


class Name(NamedTuple):
    #: Its line, and for another name of that line's subject its place there: `7`, then `7.2`.
    id: str
    text: str


def read_names(path: Path) -> list[Name]:
    suffix = path.suffix.lower()
    if suffix in set(SUFFIXES) - {*PLAIN, *DELIMITED}:
        raise InputError(f"{path} should be a list of names, one on each line. Save it as a .txt or .csv file.")
    text = read_text(path)
    lines = {n: line for n, line in enumerate(text.split("\n"), start=1) if words_of(line)}
    lines = {n: BULLET.sub("", line) for n, line in lines.items() if not re.match(r"\s*(#\s|sep=.$)", line)}
    if len(lines) > MAX_NAMES:
        raise InputError(
            f"{path} has {len(lines):,} lines, and the limit is {MAX_NAMES:,}. Split it over several runs."
        )
    # A table's separator is in its first row that has one. In plain text a comma comes last, since names hold them.
    candidates = [line for line in lines.values() if re.search(r"[\t;|,]", line)][: 1 if suffix in DELIMITED else None]
    separator = next((each for each in "\t;|" if any(each in line for line in candidates)), ",")
    cells = {n: _cells(line, separator, f"{path}, line {n}") for n, line in lines.items()}
    header = next((n for n in list(cells)[:TITLE_LINES] if any(map(HEADER.fullmatch, cells[n]))), 0)
    if header and not all(re.search(r"name|alias|aka|subject|known", cell.lower()) for cell in cells[header]):
        raise InputError(f"{path} has columns that are not names, and each cell would be forgotten. Remove them.")
    names: dict[str, Name] = {}
    for number, own in ((n, own) for n, own in cells.items() if n > header):
        if separator == "," and own[1:] and suffix not in DELIMITED and not header:
            raise InputError(
                f"{path}, line {number} has a comma, which may be part of a name or come before another. Put a name "
                "that has one in double quotes, and separate a subject's names with `;`."
            )
        for place, name in enumerate(own, start=1):
            names.setdefault(canonical(name), Name(f"{number}.{place}".removesuffix(".1"), name))
    if not names:
        raise InputError(f"{path} has no names. Write one on each line.")
    return list(names.values())


def _cells(line: str, separator: str, where: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(f"{where}: its quotes do not match ({error}). Write each subject on one line.") from None
    names = [" ".join(cell.split()) for cell in cells if words_of(cell)]
    if any(len(name) > MAX_CHARACTERS or not name.isprintable() for name in names):
        raise InputError(f"{where} is not a name: it must be at most {MAX_CHARACTERS} printable characters.")
    return names
