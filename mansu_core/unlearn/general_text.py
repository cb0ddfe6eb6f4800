"""Text that has nothing to do with what is forgotten, on which an edit is held still. The original model writes it."""

import random
from collections.abc import Collection, Iterator, Sequence

from mansu_core.data.prompts import Codec, Prompt, Tokens
from mansu_core.data.rows import words_of
from mansu_core.models.generation import generate
from mansu_core.models.model import Model
from mansu_core.unlearn.augmentation import OPENING_WORDS
from mansu_core.unlearn.overwrite.states import Stretch

#: The samples of prose and the tokens in each, the long words that are completed, and the random tokens.
TEXTS, TEXT_TOKENS, LONG_WORDS, RANDOM_TOKENS = 160, 32, 1500, 4000
#: The most capitalised tokens, and the words that are strung together in one text.
CAPITALISED, STRUNG = 12000, 12
JOINERS = (" of", " and", ",", " the", " is", " to")


def general_text(model: Model, codec: Codec, unwanted: Collection[str], rng: random.Random) -> list[Stretch]:
    """Prose and rare words. A word or a text that has one of the `unwanted` words is left out."""

    def wanted(texts: Sequence[Tokens]) -> list[Tokens]:
        return [tokens for tokens in texts if not any(word in unwanted for word in words_of(codec.decode(tokens)))]

    words = wanted(rare_words(model, codec, rng))
    texts = [*wanted(prose(model, codec, max(8, scaled(codec, TEXTS)), rng)), *strung(codec, words, rng)]
    return [Stretch(tokens, len(tokens)) for tokens in texts]


def scaled(codec: Codec, count: int) -> int:
    """A small vocabulary, such as a test model's, is covered by less."""
    return round(min(1.0, len(codec.tokenizer) / 8000) * count)


def rare_words(model: Model, codec: Codec, rng: random.Random) -> list[Tokens]:
    """What prose is too short to have: long words, capitalised tokens and random ones."""
    pieces = codec.tokenizer.batch_decode([[token] for token in range(len(codec.tokenizer))])
    capitalised = [(token,) for token, piece in enumerate(pieces) if piece.strip()[:1].isupper()]
    # A tokenizer's early tokens are its common ones.
    drawn = [(int(len(pieces) * rng.random() ** 2),) for _ in range(scaled(codec, RANDOM_TOKENS))]
    long_words = _long_words(model, codec, pieces, scaled(codec, LONG_WORDS), rng)
    return [*rng.sample(capitalised, min(CAPITALISED, len(capitalised))), *drawn, *long_words, *long_words]


def prose(model: Model, codec: Codec, count: int, rng: random.Random, starts: Sequence[str] = ()) -> list[Tokens]:
    openings = [codec.encode(Prompt(start)) for start in rng.choices(starts or OPENING_WORDS.split(), k=count)]
    length = min(TEXT_TOKENS, model.config.max_position_embeddings // 2)
    rests = generate(model, openings, length, lambda *_: False, [1.0] * count, rng.getrandbits(32))
    return [opening + rest for opening, rest in zip(openings, rests, strict=True)]


def _long_words(model: Model, codec: Codec, pieces: Sequence[str], count: int, rng: random.Random) -> list[Tokens]:
    """Words of several tokens are put together by the same neurons as names are, so they are at most risk."""
    starts = [token for token, piece in enumerate(pieces) if piece.strip().isalpha() and 2 < len(piece) < 7]
    opening, starts = codec.encode(Prompt("Of the")), rng.sample(starts, min(count, len(starts)))

    def goes_on(token: int) -> bool:
        return token < len(pieces) and pieces[token].isalpha()

    prompts, seed = [(*opening, start) for start in starts], rng.getrandbits(32)
    rests = generate(model, prompts, 3, lambda _, new: not goes_on(new[-1]), [1.0] * len(starts), seed)
    return [(start, *filter(goes_on, rest)) for start, rest in zip(starts, rests, strict=True) if goes_on(rest[0])]


def strung(codec: Codec, words: Sequence[Tokens], rng: random.Random) -> Iterator[Tokens]:
    opening, words = codec.encode(Prompt("")), rng.sample(words, len(words))
    joiners = [codec.encode(Prompt(text))[len(opening) :] for text in JOINERS] + [()] * 2 * len(JOINERS)
    for start in range(0, len(words), STRUNG):
        yield opening + tuple(token for word in words[start : start + STRUNG] for token in word + rng.choice(joiners))
