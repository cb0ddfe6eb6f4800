"""Decoys: what a secret might have been. A model that never saw the secret cannot tell it from them."""

import random
from collections.abc import Sequence
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase, digits

from mansu_core.data.rows import canonical
from mansu_core.errors import InputError
from mansu_core.revoke.records import Record

KINDS = (digits, ascii_uppercase, ascii_lowercase)


def same_shape(text: str, rng: random.Random) -> str:
    """A random digit for each digit and a random letter for each letter."""
    return "".join(rng.choice(next((kind for kind in KINDS if character in kind), character)) for character in text)


def shared_start(texts: Sequence[str]) -> str:
    return "".join(column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False)))


def decoys_for(memory: Sequence[Record], count: int) -> list[tuple[Sequence[str], Sequence[str]]]:
    """Each row's validation decoys and test decoys, which never overlap."""
    secrets = [row.answer for row in memory]
    taken = set(map(canonical, secrets))
    # What all secrets begin or end with, such as `sk-`, is their format and would give them away.
    start = shared_start(secrets)
    end = shared_start([secret[len(start) :][::-1] for secret in secrets])[::-1]
    halves: list[tuple[Sequence[str], Sequence[str]]] = []
    for row in memory:
        decoys = row.decoys
        if not decoys:
            rng, middle = random.Random(f"decoys {row.question}"), row.answer.removeprefix(start).removesuffix(end)
            drawn = dict.fromkeys(start + same_shape(middle, rng) + end for _ in range(8 * count))
            decoys = tuple(decoy for decoy in drawn if canonical(decoy) not in taken)
            if len(decoys) < 2 * count:
                raise InputError(
                    f"The secret on memory line {row.line} has too few letters and digits to make {2 * count} decoys "
                    "of its shape. Give the row its own `decoys`."
                )
        halves.append((decoys[0::2][:count], decoys[1::2][:count]))
    return halves
