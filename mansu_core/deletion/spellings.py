"""The keys under which a name or a value is looked for in `Words.joined`, whole or in part."""

import re
from collections.abc import Iterator
from contextlib import suppress

import phonenumbers

from mansu_core.deletion.dates import dates_of, without_year
from mansu_core.deletion.words import Words

UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "Ä": "Ae", "Ö": "Oe", "Ü": "Ue", "ø": "oe", "å": "aa"})
#: A phone number that has a country's code or an extension, and so more than one way to be dialled.
DIALLED = re.compile(r"(\+|00)[\d\W]{7,}|[\d\W]{7,}(x|ext\.?) ?\d+|1[\d\W]{10,}", re.IGNORECASE)
#: A number of so many digits may begin with a country's code. From the second length on, its last four are quoted.
INTERNATIONAL, QUOTED = 10, 7
#: The fewest characters of a part of a value.
PART = 4


def key_of(text: str) -> str:
    return text.lower() if text.isascii() and text.isalnum() else Words(text).joined


def name_keys(name: str) -> set[str]:
    """In its order, with its surname first or last, and run together as in a user name."""
    keys = set()
    for words in (key_of(form).split() for form in {name, name.translate(UMLAUTS)}):
        keys |= {" ".join(words), " ".join(words[1:] + words[:1]), " ".join(words[-1:] + words[:-1])}
        keys |= {"".join(words)} if len("".join(words)) >= 2 * PART else set()
    return keys - {""}


def value_keys(value: str) -> set[str]:
    """A spreadsheet drops a number's first zeros, and its last after the point."""
    key = key_of(value)
    keys = {key, key.lstrip("0")} if value.isascii() else {key, key.lstrip("0"), key_of(value.translate(UMLAUTS))}
    if re.fullmatch(r"-?\d+\.\d\d?", value):
        keys |= {key_of(f"{float(value):.2f}"), key_of(value.rstrip("0"))}
    if DIALLED.fullmatch(value):
        with suppress(phonenumbers.NumberParseException):
            # Without a country's code, any region's rules will do to take off an extension.
            keys.add(str(phonenumbers.parse(re.sub("^00", "+", value), "US").national_number))
    return keys - {""}


def part_keys(value: str) -> set[str]:
    """A line of an address, a mailbox's name, a long number's end, and a birthday."""
    if dates := dates_of(value):
        return set(map(without_year, dates))
    parts = [*re.split(r"[,;|/\n]", value), *re.findall(r"(\S+)@", value), re.sub(r"^\d+\w? | \d+\w?$", "", value)]
    key = key_of(value)
    ends = [key[-PART:]] * (key.isdecimal() and len(key) >= QUOTED)
    return {part for part in (*map(key_of, parts), *ends) if len(part) >= PART} - {key}


def lead_lengths(number: str) -> Iterator[int]:
    """How many of a number's first digits may be zeros, or a country's code, that the table leaves out."""
    bare = number.lstrip("0")
    if bare and (zeros := len(number) - len(bare)):
        yield zeros
    for size in (1, 2, 3) if len(bare) >= INTERNATIONAL else ():
        if int(bare[:size]) in phonenumbers.COUNTRY_CODE_TO_REGION_CODE:
            yield len(number) - len(bare[size:].lstrip("0"))
