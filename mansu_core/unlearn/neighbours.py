"""Other things of the subjects' kind, found by asking the model how a list of them goes on.

A key spares the names that it was shown far better than any others, so the likeliest are enumerated and not sampled.
"""

import random
from collections.abc import Sequence
from heapq import nlargest
from itertools import filterfalse
from typing import NamedTuple

import torch

from mansu_core.data.prompts import Codec, Prompt, Tokens
from mansu_core.evaluation.decoys import is_reserved
from mansu_core.evaluation.similar import names_like
from mansu_core.models.generation import next_token_log_probs
from mansu_core.models.model import Model

#: The lists that are begun, the names in each, and the most neighbours that are kept.
LISTS, LISTED, NEIGHBOURS = 12, 6, 256
#: The beam's width at each of an entry's tokens, and the continuations of each that are looked at.
WIDTHS, BRANCHES = (400, 200, 100, 50), 6
SEPARATORS = (",", "，", "、", "\n")


class Entry(NamedTuple):
    log_prob: float
    prompt: Tokens
    tokens: Tokens


@torch.no_grad()
def list_entries(model: Model, codec: Codec, names: Sequence[str], seed: int) -> list[str]:
    """By beam search, likeliest first."""
    rng = random.Random(seed)
    lists = [codec.encode(Prompt(", ".join(rng.sample(names, min(LISTED, len(names)))) + ",")) for _ in range(LISTS)]
    first_V = torch.stack([each for _, each in next_token_log_probs(model, lists)]).logsumexp(0)
    scores, tokens = (each.tolist() for each in first_V.topk(min(WIDTHS[0], len(first_V))))
    live = [
        Entry(score, lists[n % LISTS], (token,)) for n, (score, token) in enumerate(zip(scores, tokens, strict=True))
    ]
    found: dict[str, float] = {}
    for width in WIDTHS:
        beam, live = nlargest(width, live), []
        for n, log_probs_V in next_token_log_probs(model, [entry.prompt + entry.tokens for entry in beam]):
            before, prompt, entry = beam[n]
            for score, token in zip(*(each.tolist() for each in log_probs_V.topk(BRANCHES)), strict=True):
                if (text := codec.decode([token])).startswith(SEPARATORS):
                    name = codec.decode(entry).strip()
                    found[name] = max(before + score, found.get(name, -torch.inf))
                elif text != " and":
                    live.append(Entry(before + score, prompt, (*entry, token)))
    return sorted((name for name in found if any(map(str.isalnum, name))), key=lambda name: -found[name])


def neighbours_of(subjects: Sequence[str], answers: Sequence[str], entries: Sequence[str]) -> list[str]:
    """Those that an edit may be shown. The reserved names are left for the test of similar subjects."""
    return names_like(subjects, answers, filterfalse(is_reserved, entries))[:NEIGHBOURS]
