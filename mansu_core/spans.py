"""Token sequences. Apart from `packing`, so that prompts can be made without importing torch."""

from typing import NamedTuple

Tokens = tuple[int, ...]


class Span(NamedTuple):
    """A continuation to be scored after a prompt."""

    prompt: Tokens
    target: Tokens

    @property
    def inputs(self) -> Tokens:
        return self.prompt + self.target[:-1]


def common_prefix(a: Tokens, b: Tokens) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
