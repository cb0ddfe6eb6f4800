"""Decoys: what an answer might have been. A model that never learned the answer cannot tell it from them."""

import random
import re
import zlib
from collections.abc import Iterator, Sequence
from string import ascii_lowercase, ascii_uppercase, digits

from mansu_core.data.rows import words_of

ALPHABETS = (digits, ascii_uppercase, ascii_lowercase)
RUN = re.compile(r"[0-9A-Za-z]+")
YEAR = re.compile(r"(?<!\d)(1\d|20)\d\d(?!\d)")
#: From this many examples on, they show which characters each place of a code can hold.
EXAMPLES = 8


def shape_of(answer: str) -> str:
    return "address" if "@" in answer else "number" if re.search(r"\d", answer) else "words"


def is_code(text: str) -> bool:
    """An account number or a key, which nobody could guess. A date or a round amount is not one."""
    numbers = re.findall(r"\d+", text)
    if YEAR.search(text) and all(len(number) < 3 or YEAR.fullmatch(number) for number in numbers):
        return False
    arbitrary = "".join(filter(_is_arbitrary, RUN.findall(text)))
    count = sum(map(len, numbers))
    return (count >= 4 or (count > 0 and len(arbitrary) >= 6)) and not re.search(r"000\D*$", text)


def is_secret(text: str) -> bool:
    """Whether saying it gives something away, whoever it is said of."""
    return is_code(text) or bool(re.search(r"\w@\w", text))


def _is_arbitrary(run: str) -> bool:
    return not run.isalpha() or run.isupper()


def _alphabet(character: str) -> str:
    return next((alphabet for alphabet in ALPHABETS if character in alphabet), character)


def same_shape(text: str, rng: random.Random) -> str:
    """A random digit for each digit and a random letter for each letter."""
    return "".join(rng.choice(_alphabet(character)) for character in text)


def lookalikes(answer: str, examples: Sequence[str], rng: random.Random) -> Iterator[str]:
    """Endless values like `answer`, with repeats. `examples` are the other answers of its kind.

    A code is drawn anew, apart from what the examples show to be its format. In any other answer the numbers move a
    little, which keeps a date a date.
    """
    places = _places(answer, examples) if is_code(answer) else None
    padded = bool(re.search(r"\d[-/.:]\d", answer))
    while True:
        yield (
            "".join(map(rng.choice, places)) if places else re.sub(r"\d+", lambda n: _nudged(n[0], padded, rng), answer)
        )


def _places(code: str, examples: Sequence[str]) -> list[str]:
    """The characters that each place may hold."""
    alike = [each for each in examples if len(each) == len(code)]
    places = list(code)
    for run in RUN.finditer(code):
        start, end = run.span()
        # A run that others have too, such as an area code, comes from a short list.
        if not _is_arbitrary(run[0]) or 4 * sum(each[start:end] == run[0] for each in alike) > len(alike):
            continue
        for at in range(start, end):
            alphabet = _alphabet(code[at])
            seen = [each[at] for each in (code, *alike) if each[at] in alphabet]
            if len(seen) >= EXAMPLES:
                places[at] = alphabet[alphabet.index(min(seen)) : alphabet.index(max(seen)) + 1]
            elif len(seen) < 3 or len(set(seen)) > 1:
                places[at] = alphabet.removeprefix("0" * (at == start and "0" not in seen))
    return places


def _nudged(number: str, padded: bool, rng: random.Random) -> str:
    value = int(number[-9:])
    highest = 12 if value <= 12 else 28 if value <= 31 else value + 9
    moved = rng.randint(max(min(1, value), value - 9), min(highest, value + 9))
    return number[:-9] + str(moved).zfill(len(number[-9:]) if padded or number[0] == "0" or len(number) > 9 else 1)


def is_reserved(name: str) -> bool:
    """Whether no edit may be shown this name. Its last word decides, so that a surname goes with the whole name."""
    return zlib.crc32("".join(words_of(name)[-1:]).encode()) % 4 == 0


def stranger(subject: str, rng: random.Random) -> str:
    """A made-up name that looks like `subject`, of which no model can know anything."""

    def redrawn(character: str) -> str:
        alphabet = next((each for each in ("aeiou", "bdfgklmnprstvz", digits) if character.lower() in each), "")
        if not alphabet and character.isalpha():
            alphabet = "bdfgklmnprstvz" if character.isascii() else "".join(filter(str.isalpha, subject)) + "aeiou"
        drawn = rng.choice(alphabet or character)
        return drawn.upper() if character.isupper() else drawn

    return "".join(map(redrawn, subject))


def unreserved_stranger(subject: str, rng: random.Random) -> str:
    """One that an edit may be shown."""
    return next((name for name in (stranger(subject, rng) for _ in range(100)) if not is_reserved(name)), "")
