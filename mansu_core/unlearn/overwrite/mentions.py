"""A name in the middle of a text. The words before it ask nothing about it, so an edit there covers every relation."""

from collections.abc import Sequence
from itertools import cycle, islice

from mansu_core.data.prompts import Codec, Prompt, Tokens, common_prefix
from mansu_core.data.subjects import SLOT
from mansu_core.evaluation.strangers import renamed, renaming
from mansu_core.unlearn.overwrite.states import Stretch

LEAD_INS = (
    *("", "Notes\n", "Tell me about ", "Q: Who is ", "I have read a lot about ", "It was said that ", "The story of "),
    *("Yesterday we talked, and ", 'Facts on "', "What do you know of ", "In the end, ", "Where was ", "Topic: "),
    *('He said: "Nothing is like ', "Please describe the work that is linked to ", "Why does ", "A guide for "),
    *("This is the one that ", "Question: When did ", "Q: Two and two?\nA: Four.\n\nQ: How old is "),
)


def lead_ins(codec: Codec) -> list[Prompt]:
    """Plain texts, some of which open a user's turn."""
    turns = [codec.as_text(Prompt(f"{text}{SLOT}", chat=True)) for text in ("What about ", "Explain ")] * codec.chats
    return [Prompt(text.partition(SLOT)[0]) for text in (*LEAD_INS, *turns)]


def after(codec: Codec, lead_in: Prompt, name: str) -> Tokens:
    return codec.encode(Prompt(lead_in.text + name))


def mention_of(codec: Codec, lead_in: Prompt, name: str) -> Stretch:
    tokens = after(codec, lead_in, name)
    return Stretch(tokens, max(1, len(tokens) - common_prefix(tokens, codec.encode(lead_in))))


def made_up_names(like: Sequence[str], count: int) -> list[str]:
    """None is reserved for the test, or is any subject's donor."""
    return [renamed(name, renaming(name, (), -10 - n)) for n, name in enumerate(islice(cycle(like), count))]
