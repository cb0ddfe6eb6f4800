"""The corpora of a topic that the original model writes, for a user who has only questions or no retain corpus."""

import random
from collections.abc import Iterable, Sequence
from itertools import cycle, islice

from mansu_core.data.prompts import Codec, Prompt
from mansu_core.data.reading.passages import passages
from mansu_core.data.rows import Row, words_of
from mansu_core.data.topics import Topic
from mansu_core.models.generation import generate
from mansu_core.models.model import Model
from mansu_core.unlearn.general_text import scaled

#: The texts of a corpus, the tokens in each, and the temperature, which is low enough to stay on the subject.
TEXTS, TEXT_TOKENS, HEAT = 480, 40, 0.8
#: What the model goes on from: an explanation, a further question, and a lesson.
FRAMES = ("{q} {a}.\n\nExplanation:", "Question: {q}\nAnswer: {a}\n\nQuestion:", "{q} {a}.\n\nFrom the textbook:")
FIELDS = (
    "physics chemistry biology astronomy geology weather geography medicine mathematics computing engineering energy "
    "materials farming cooking history law politics economics business art music literature language sport travel "
    "religion philosophy psychology education transport building"
)
#: The characters of a passage that show the model its style.
EXCERPT = 120


def write_corpus(model: Model, codec: Codec, rows: Sequence[Row], rng: random.Random) -> list[Row]:
    """The questions with their answers, and what the model goes on to write after each."""
    shuffled = rng.sample(rows, len(rows))
    prompts = (frame.format(q=row.question, a=row.answer.rstrip(".")) for frame in FRAMES for row in shuffled[:160])
    written = _written(model, codec, list(prompts), rng)
    return _passages(model, codec, [*(row.text for row in rows), *written])


def write_neighbours(model: Model, codec: Codec, corpus: Sequence[Row], rng: random.Random) -> list[Row]:
    """Text on other fields, each after an excerpt of the corpus. Without its style, an edit would learn that in place
    of the topic. What comes back to the topic is left out."""
    prompts = [
        f"{rng.choice(corpus).text[:EXCERPT]}\n\nNow the same kind of text on another subject, {field}.\n\n{start}"
        for field in FIELDS.split()
        for start in (f"{field.title()}:", f"In {field},", f"Question about {field}:", f"Terms of {field}:") * 4
    ]
    written = _written(model, codec, prompts, rng)
    topic = Topic((row.text for row in corpus), written)
    return _passages(model, codec, [text for text in written if not topic.covers(text)])


def _written(model: Model, codec: Codec, prompts: Sequence[str], rng: random.Random) -> list[str]:
    context = model.config.max_position_embeddings
    count, length = scaled(codec, TEXTS), min(TEXT_TOKENS, context // 4)
    chosen = islice(cycle(rng.sample(prompts, len(prompts))), count)
    encoded = [codec.encode(Prompt(prompt))[length - context :] for prompt in chosen]
    texts = generate(model, encoded, length, lambda _, new: new[-1] in codec.stops, [HEAT] * count, rng.getrandbits(32))
    return [codec.decode(tokens).strip() for tokens in texts]


def _passages(model: Model, codec: Codec, texts: Iterable[str]) -> list[Row]:
    room = 3 * model.config.max_position_embeddings // 4
    documents = {f"written-{n}": text for n, text in enumerate(dict.fromkeys(texts)) if len(words_of(text)) > 1}
    return [row for row in passages(documents) if len(codec.encode(Prompt(row.text))) <= room]
