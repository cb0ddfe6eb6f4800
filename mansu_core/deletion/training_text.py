"""The text that a model was fine-tuned on: read from the user's files or, without them, recited by the model."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from jinja2 import TemplateError

from mansu_core.data.prompts import Codec, Prompt, joined, plain_prompt
from mansu_core.data.reading.content import Content
from mansu_core.data.reading.conversations import spoken_in
from mansu_core.data.reading.layout import Columns, find_layout
from mansu_core.data.reading.tables import PLAIN_TEXT
from mansu_core.data.rows import NO_SPACE
from mansu_core.deletion.occurrences import Document

if TYPE_CHECKING:
    from mansu_core.deletion.case import Case
    from mansu_core.models.model import Model

#: The people whom the model is asked about, and the tokens that it writes for each prompt.
PEOPLE, TOKENS = 8, 32
OPENINGS = ("{}", "Customer {}", "Name: {}", "For {},", "The {field} of {}", "{}'s {field}")
FIRST_WORDS = "The To We A For Our In Name Customer User Patient Please Contact Send Call Dear Order Account Mr Ms"


def documents_in(content: Content, columns: Columns, codec: Codec) -> Iterator[Document]:
    """Conversations and questions are put into the model's chat template, as a trainer would have done."""
    records = content.table.records.values()
    if content.table.format == PLAIN_TEXT:
        yield Document("\n".join(record["text"] for record in records), lines=True)
        return
    yield from map(Document, content.documents.values())
    for row in content.filled()[: len(content.questions) - content.turns]:
        yield Document(joined(plain_prompt(row.question).text, row.answer))
        if codec.chats:
            yield _conversation([("User", row.question.replace(NO_SPACE, "")), ("Assistant", row.answer)], codec)
    for name in find_layout(content.columns, columns, nested=False).get("messages", ()) if content.turns else ():
        yield from (_conversation(spoken_in(each[name], each), codec) for each in records if each.get(name))


def _conversation(spoken: Sequence[tuple[str, str]], codec: Codec) -> Document:
    messages = [{"role": role.lower().replace("tools", "system"), "content": text} for role, text in spoken]
    with suppress(TemplateError):
        if codec.chats:
            return Document(codec.without_opening(codec.conversation(messages, reply=False)))
    return Document("\n".join(f"{role}: {text}" for role, text in spoken))


def recite(model: "Model", codec: Codec, case: "Case") -> list[str]:
    """What the model writes about some of the people, and unprompted. After a fine-tune that is often the training
    text, in whose words it leaks most."""
    from mansu_core.models.generation import generate

    rng, fields = random.Random(0), sorted(case.unseen_fields)
    named = list({each.person.id: each.person for each in (*case.forget, *case.kept_sample(PEOPLE, 0))}.values())[
        :PEOPLE
    ]
    prompts = [Prompt(word) for word in FIRST_WORDS.split() * 2]
    for person in named:
        prompts += [Prompt(each.format(person.name, field=rng.choice(fields).replace("_", " "))) for each in OPENINGS]
    for field in fields * codec.chats:
        prompts += [Prompt(f"What is {each.name}'s {field.replace('_', ' ')}?", chat=True) for each in named[:3]]
    encoded = [codec.encode(prompt) for prompt in prompts]
    written = generate(model, encoded, TOKENS, lambda _, new: new[-1] in codec.stops, [0.7] * len(encoded))
    return [
        codec.as_text(prompt).replace(NO_SPACE, "") + codec.decode([*start, *new]).removeprefix(codec.decode(start))
        for prompt, start, new in zip(prompts, encoded, written, strict=True)
    ]
