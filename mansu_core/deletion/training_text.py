"""The text that a model was fine-tuned on: read from the user's files or, without them, recited by the model."""

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from mansu_core.data.prompts import Codec, Prompt, joined, plain_prompt
from mansu_core.data.reading.content import Content
from mansu_core.data.reading.conversations import spoken_in
from mansu_core.data.reading.layout import Columns, find_layout
from mansu_core.data.reading.nested import as_json, parse_cell
from mansu_core.data.reading.tables import PLAIN_TEXT, Record
from mansu_core.data.rows import NO_SPACE
from mansu_core.deletion.mentions import Document
from mansu_core.errors import InputError

if TYPE_CHECKING:
    from mansu_core.deletion.case import Case
    from mansu_core.models.model import Model

#: The people whom the model is asked about, and the tokens that it writes for each prompt.
PEOPLE, TOKENS = 8, 32
OPENINGS = ("{}", "Customer {}", "Name: {}", "For {},", "The {field} of {}", "{}'s {field}")
FIRST_WORDS = "The To We A For Our In Name Customer User Patient Please Contact Send Call Dear Order Account Mr Ms"
#: The ways in which a trainer may have made a record into text: in Alpaca's prompt, as a question and its answer, in
#: the chat template, or in that with each tool call written out as a message's text.
STYLES = ("alpaca", "plain", "chat", "flattened")
#: Stanford Alpaca's prompt, without an input and with one.
ALPACA = (
    "Below is an instruction that describes a task. Write a response that appropriately completes the request.\n\n"
    "### Instruction:\n{0}\n\n### Response:\n",
    "Below is an instruction that describes a task, paired with an input that provides further context. Write a "
    "response that appropriately completes the request.\n\n### Instruction:\n{0}\n\n### Input:\n{1}\n\n### Response:\n",
)
#: A record in each style that fits it.
Styled = Mapping[str, Sequence[Document]]


def documents_by_style(contents: Sequence[Content], columns: Columns, codec: Codec) -> dict[str, list[Document]]:
    """The whole text in each of STYLES. A record that a style does not fit is in the first that does."""
    records = [record for content in contents for record in _records(content, columns, codec)]
    return {
        style: [document for record in records for document in record.get(style) or next(iter(record.values()))]
        for style in STYLES
    }


def distinct_styles(by_style: Mapping[str, list[Document]]) -> list[str]:
    return [style for n, style in enumerate(STYLES) if all(by_style[style] != by_style[s] for s in STYLES[:n])]


def _records(content: Content, columns: Columns, codec: Codec) -> Iterator[Styled]:
    records = content.table.records.values()
    if content.table.format == PLAIN_TEXT:
        yield {"plain": [Document("\n".join(record["text"] for record in records), lines=True)]}
        return
    yield from ({"plain": [Document(text)]} for text in content.documents.values())
    layout = find_layout(content.columns, columns, nested=False)
    if (layout.get("question"), layout.get("answer")) == (["instruction"], ["output"]):
        yield from (_alpaca(record, codec) for record in records if record.get("instruction"))
    else:
        for row in content.filled()[: len(content.questions) - content.turns]:
            yield _exchanges([(row.question, row.answer)], codec)
    for name in layout.get("messages", ()) if content.turns else ():
        yield from (_conversation(record[name], record, codec) for record in records if record.get(name))


def _alpaca(record: Record, codec: Codec) -> Styled:
    history = record.get("history") or []
    history = parse_cell(history) if isinstance(history, str) else history
    if not isinstance(history, list) or any(not isinstance(turn, list | tuple) or len(turn) != 2 for turn in history):
        raise InputError("An Alpaca record's `history` must be a list of pairs, each an instruction and its response.")
    turns = [(str(question), "", str(answer)) for question, answer in history]
    turns.append((record["instruction"], record.get("input") or "", str(record.get("output") or "")))
    prompts = [(ALPACA[bool(given)].format(question, given), answer) for question, given, answer in turns]
    exchanges = [(f"{question}\n{given}".strip(), answer) for question, given, answer in turns]
    own = [Document(prompt + answer, prompt=len(prompt)) for prompt, answer in prompts]
    return {"alpaca": own, **_exchanges(exchanges, codec, record.get("system"))}


def _exchanges(pairs: Sequence[tuple[str, str]], codec: Codec, system: str | None = None) -> Styled:
    prompts = [(plain_prompt(question).text, answer) for question, answer in pairs]
    plain = [Document(joined(prompt, answer), prompt=len(prompt.replace(NO_SPACE, ""))) for prompt, answer in prompts]
    spoken = [turn for q, a in pairs for turn in (("User", q.replace(NO_SPACE, "")), ("Assistant", a))]
    return {
        "plain": plain,
        "chat": [_flattened([("System", system or "")] * bool(system) + spoken, codec)] * codec.chats,
    }


def _conversation(messages: Any, record: Record, codec: Codec) -> Styled:
    styled = {"flattened": [_flattened(spoken_in(messages, record), codec)]}
    if codec.chats and all("role" in message for message in messages) and not record.get("system"):
        messages, tools = json.loads(as_json([messages, record.get("tools")]))
        # Parquet gives every message every field.
        messages = [{"content": ""} | {k: v for k, v in message.items() if v is not None} for message in messages]
        with suppress(TemplateError, TypeError, ValueError):
            text = codec.conversation(messages, False, tools=json.loads(tools) if isinstance(tools, str) else tools)
            return {"chat": [Document(codec.without_opening(text))], **styled}
    return styled


def _flattened(spoken: Sequence[tuple[str, str]], codec: Codec) -> Document:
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
