"""The general text on which a topic's edit is held still, beside the retain corpus. The original model writes it."""

import random
from collections.abc import Sequence
from itertools import islice

from mansu_core.data.prompts import Codec, Span, Tokens
from mansu_core.data.rows import Row
from mansu_core.data.topics import Topic
from mansu_core.models.model import Model
from mansu_core.unlearn.augmentation import Augmentation
from mansu_core.unlearn.general_text import prose, rare_words, scaled, strung

#: The samples of prose and of questions, and the strings of rare words, which an edit would take for jargon.
PROSE, QUESTIONS, STRINGS = 320, 160, 400
#: One text in so many is kept for validation.
UNSEEN = 6
QUESTION_STARTS = [
    frame + word
    for frame in ("Question: ", "Question: ", "Q: ", "")
    for word in ("Which", "What", "How", "Why", "When", "Where", "Who", "If", "A", "The", "In")
]


def augment_topic(model: Model, codec: Codec, forget: Sequence[Row], retain: Sequence[Row], seed: int) -> Augmentation:
    """What strays onto the topic is left out."""
    rng = random.Random(seed)
    written = prose(model, codec, scaled(codec, PROSE), rng)
    written += prose(model, codec, scaled(codec, QUESTIONS), rng, QUESTION_STARTS)
    topic = Topic((row.text for row in forget), [*(row.text for row in retain), *map(codec.decode, written)])
    written = [tokens for tokens in written if not topic.covers(codec.decode(tokens))] or written
    held = [tokens for n, tokens in enumerate(written) if n % UNSEEN]
    held += islice(strung(codec, rare_words(model, codec, rng), rng), scaled(codec, STRINGS))
    return Augmentation([[] for _ in (*forget, *retain)], [], _spans(held), [], _spans(written[::UNSEEN]))


def _spans(texts: Sequence[Tokens]) -> list[Span]:
    return [Span(tokens[:1], tokens[1:]) for tokens in texts]
