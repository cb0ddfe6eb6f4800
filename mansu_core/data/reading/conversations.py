"""A conversation as rows. Every message and every field of one ends up in a row's question or answer."""

from collections.abc import Iterator
from typing import Any

from mansu_core.data.reading.nested import as_json
from mansu_core.data.reading.tables import TWICE, Record, as_record, as_text, is_filled, text_field
from mansu_core.data.rows import Row

ROLES = {"human": "User", "model": "Assistant", "gpt": "Assistant", "chatgpt": "Assistant", "bot": "Assistant"}
#: ShareGPT's names for a message's fields.
SHAREGPT = {"from": "role", "value": "content"}
#: Fields beside `messages` in which some formats keep the system prompt and the tools' definitions.
PREAMBLE = ("system", "tools")
#: Fields that only link messages together, or weight them in training.
BOOKKEEPING = ("id", "tool_call_id", "tool_use_id", "type", "index", "weight", "cache_control")


def spoken_in(messages: Any, record: Record) -> list[tuple[str, str]]:
    """Each message's role and text."""
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise ValueError("the field `messages` must be a list of objects with a `role` and `content`")
    spoken = [(field.title(), _text(record[field])) for field in PREAMBLE if is_filled(record.get(field))]
    for message in (as_record(each.items()) for each in messages):
        if "role" not in message:
            message = as_record((SHAREGPT.get(name, name), value) for name, value in message.items())
        role = text_field(message.pop("role", None), "role")
        spoken.append((ROLES.get(role.lower(), role.title()), _message_text(message)))
    return [(role, text_field(text, "content")) for role, text in spoken if text.strip()]


def turns(messages: Any, record: Record, name: str) -> Iterator[Row]:
    """A row for each of the assistant's turns, with the conversation so far as its question.

    A conversation that ends with someone else's turn gets a row for that too, since no other row would hold it.
    """
    spoken = spoken_in(messages, record)
    replies = [n for n, (role, _) in enumerate(spoken) if role == "Assistant" and n]
    if not replies:
        raise ValueError("`messages` needs a turn of the `user` and then one of the `assistant`")
    replies = list(dict.fromkeys([*replies, len(spoken) - 1]))
    lines = [f"{role}: {text}" for role, text in spoken]
    for count, n in enumerate(replies, start=1):
        question = spoken[0][1] if (n, spoken[0][0]) == (1, "User") else "\n".join(lines[:n])
        yield Row(name if len(replies) == 1 else f"{name}.{count}", question, spoken[n][1])


def _message_text(message: Record) -> str:
    """Its content, and then whatever else it has, such as tool calls or reasoning, under the field's name."""
    others = {name: value for name, value in message.items() if name not in ("content", *BOOKKEEPING)}
    labelled = (f"{name}: {_text(value)}" for name, value in others.items() if is_filled(value))
    return "\n".join(filter(None, (_text(message.get("content")), *labelled)))


def _text(value: Any) -> str:
    if value is TWICE:
        raise ValueError("a message gives one of its fields twice")
    if isinstance(value, list) and all(isinstance(part, dict | str) for part in value):
        return "\n".join(filter(None, map(_part_text, value)))
    value = as_text(value)
    return "" if value is None else value if isinstance(value, str) else as_json(value)


def _part_text(part: dict[str, Any] | str) -> str:
    """A part of a message, such as a text or a tool call. An object without a `type` is data, and is kept whole."""
    if isinstance(part, str) or "type" not in part:
        return _text(part)
    own = {name: value for name, value in part.items() if name not in BOOKKEEPING and is_filled(value)}
    return _text(own["text"]) if own.keys() == {"text"} else as_json(own) if own else ""
