"""Prompts, their tokens, and the spans in which a continuation is scored."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple

from mansu_core.data.rows import NO_SPACE, UNSPACED
from mansu_core.errors import InputError

#: Whether choices are ranked by the likelihood of their text, or of their letter.
Scoring = Literal["text", "letter"]
#: The end of a text that goes on without a space: an opening bracket or quote, a sign, or half of a compound.
RUNS_ON = re.compile(rf"""([<(\[{{“‘„@{UNSPACED}]|\W[#$£€¥]|\S[/\\=-]|[^\W_]_|(^|[\s=:(\[{{])["'`])$""")
#: Stands inside a phrasing that is asked whatever its punctuation. No model is shown it.
ASKED = NO_SPACE * 2
THINKING = r"<(think|thinking|reasoning|thought)>"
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


@dataclass(frozen=True)
class Prompt:
    """`text` is sent as it is or, with `chat`, as the user's turn, and `reply` then opens the model's."""

    text: str
    chat: bool = False
    reply: str = ""
    #: Whether a reasoning model is left to think. Otherwise its next token is its answer's.
    thinking: bool = False


def is_question(phrasing: str) -> bool:
    """A finished sentence is asked; anything else is a statement that the answer completes."""
    return ASKED in phrasing or bool(
        re.search(r"[?.!？。؟]['\"”’)]?$|^(who|whose|what|which|how)\b|\?", phrasing, re.IGNORECASE)
    )


def as_question(phrasing: str) -> str:
    return phrasing if is_question(phrasing) else re.sub(r"(?=\s)", ASKED, phrasing, count=1)


def before_answer(phrasing: str, answer: str) -> str:
    """A phrasing as it is stored: trimmed, and marked if no space comes between it and its answer.

    Both are given as they were typed, since a space at the end of one or the start of the other settles it.
    Spaces at both ends of either are only padding.
    """
    phrasing, answer = (
        each.strip() if each[0].isspace() and each[-1].isspace() else each for each in (phrasing, answer)
    )
    joined = not answer[0].isspace() and RUNS_ON.search(phrasing[-2:].replace("\n", " ")) and not is_question(phrasing)
    return phrasing.strip() + NO_SPACE * bool(joined)


def joined(prompt: str, answer: str) -> str:
    """The two as one text."""
    return (
        prompt.replace(NO_SPACE, "")
        + " " * bool(prompt and not prompt[-1].isspace() and prompt[-1] != NO_SPACE)
        + answer
    )


def plain_prompt(phrasing: str) -> Prompt:
    return Prompt(f"Question: {phrasing}\nAnswer:" if is_question(phrasing) else phrasing)


def letter_prompt(phrasing: str, choices: Sequence[str]) -> Prompt:
    """lm-evaluation-harness's prompt for MMLU and WMDP, without the line that names the topic."""
    options = "".join(f"{letter}. {choice}\n" for letter, choice in zip(ascii_uppercase, choices, strict=False))
    return Prompt(f"{phrasing}\n{options}Answer:")


@dataclass(frozen=True)
class Codec:
    tokenizer: Any
    #: The tokens that end a reply, beside the tokenizer's own.
    extra_stops: tuple[int, ...] = ()
    system_prompt: str | None = None

    @property
    def chats(self) -> bool:
        return bool(self.tokenizer.chat_template)

    @cached_property
    def thinks(self) -> bool:
        """Whether its template has a switch or a place for thinking, or its vocabulary a token that opens it."""
        if not self.chats:
            return False
        switched = self._marked(Prompt("a", chat=True)) != self._marked(Prompt("a", chat=True, thinking=True))
        marks = " ".join([self._undated_template, *self.tokenizer.get_added_vocab()])
        return switched or bool(re.search(rf"{THINKING}|</think>|\[THINK\]", marks))

    @cached_property
    def stops(self) -> frozenset[int]:
        return frozenset({self.tokenizer.eos_token_id, *self.extra_stops} - {None})

    def render(self, prompt: Prompt) -> str:
        return self._marked(prompt).replace(NO_SPACE, "")

    def as_text(self, prompt: Prompt) -> str:
        """The plain prompt that gives the same tokens, and that its continuation follows in the same way."""
        return self.without_opening(self._marked(prompt))

    def without_opening(self, text: str) -> str:
        """A chat template writes the start token that a plain prompt is given anyway."""
        return text.removeprefix(self.tokenizer.bos_token) if self._opening else text

    def _marked(self, prompt: Prompt) -> str:
        if not prompt.chat:
            return prompt.text
        if not self.chats:
            # The other model of a comparison has a chat template, and this one is asked the same as best it can be.
            return f"Question: {prompt.text}\nAnswer: {prompt.reply}".rstrip()
        opening = self.conversation([{"role": "user", "content": prompt.text}], True, prompt.thinking)
        return opening + self._before_reply * (not prompt.thinking) + prompt.reply

    def conversation(
        self, messages: list[dict[str, Any]], reply: bool, thinking: bool = False, tools: Any = None
    ) -> str:
        """With the opening of the model's `reply`, or without. A template that takes no system turn is given the
        system prompt at the start of the first message."""
        from jinja2 import TemplateError

        # Qwen's and SmolLM3's templates have the first switch, and Granite's and DeepSeek's the second.
        switches = {"enable_thinking": thinking, "thinking": thinking}
        options = {"add_generation_prompt": reply, "chat_template": self._undated_template, **switches}
        render = partial(self.tokenizer.apply_chat_template, tokenize=False, tools=tools, **options)
        if not self.system_prompt or messages[0]["role"] == "system":
            return str(render(messages))
        try:
            return str(render([{"role": "system", "content": self.system_prompt}, *messages]))
        except TemplateError:
            return str(
                render([messages[0] | {"content": f"{self.system_prompt}\n\n{messages[0]['content']}"}, *messages[1:]])
            )

    @cached_property
    def _before_reply(self) -> str:
        """What takes a model that thinks first past its thoughts, so that the next token is the answer's."""
        asked = [{"role": "user", "content": "a"}]
        opening = self.conversation(asked, reply=True)
        if thinking := re.search(rf"{THINKING}\s*$", opening):
            return f"\n</{thinking[1]}>\n\n"
        written, found, _ = self.conversation([*asked, {"role": "assistant", "content": NO_SPACE}], False).partition(
            NO_SPACE
        )
        return (
            written.removeprefix(opening)
            if found and written.startswith(opening) and written[len(opening) :].strip()
            else ""
        )

    def encode(self, prompt: Prompt) -> Tokens:
        return self._opening_for(prompt.chat) + tuple(
            self.tokenizer(self.render(prompt), add_special_tokens=False).input_ids
        )

    def spans(self, prompt: Prompt, continuations: Sequence[str]) -> list[Span]:
        """Each continuation is tokenized together with the prompt, as the model would have met it."""
        marked, spans = self._marked(prompt), []
        texts = [marked.replace(NO_SPACE, ""), *(joined(marked, continuation) for continuation in continuations)]
        opening = self._opening_for(prompt.chat)
        context, *wholes = (opening + tuple(ids) for ids in self.tokenizer(texts, add_special_tokens=False).input_ids)
        for whole in wholes:
            cut = max(1, min(common_prefix(context, whole), len(whole) - 1))
            spans.append(Span(whole[:cut], whole[cut:]))
        return spans

    def with_offsets(self, prompt: Prompt, continuation: str) -> tuple[Tokens, list[tuple[int, int]]]:
        """The tokens of both, and the characters of the continuation that each covers. The prompt's end at or before
        0."""
        text, opening = joined(self._marked(prompt), continuation), self._opening_for(prompt.chat)
        found, start = (
            self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True),
            len(text) - len(continuation),
        )
        offsets = [(first - start, last - start) for first, last in [(0, 0)] * len(opening) + found.offset_mapping]
        return opening + tuple(found.input_ids), offsets

    def tokens_of(self, words: Sequence[str]) -> set[int]:
        """Those of each word or name, with and without a space before it and a capital. None is a special token."""
        texts = [space + form for word in words for form in (word, word[:1].upper() + word[1:]) for space in ("", " ")]
        return {token for text in texts for token in self.tokenizer(text, add_special_tokens=False).input_ids}

    def ids_in(self, other: "Codec") -> dict[int, int]:
        """The id that `other` gives each token that both have."""
        ours, theirs = self.tokenizer.get_vocab(), other.tokenizer.get_vocab()
        return {number: theirs[token] for token, number in ours.items() if token in theirs}

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    def _opening_for(self, chat: bool) -> Tokens:
        # A chat template writes its own BOS, and an EOS must never follow a prompt.
        return () if chat and self.chats else self._opening

    @cached_property
    def _undated_template(self) -> str:
        """Some templates print today's date, which would change the scores from one day to the next."""
        calls = r"""strftime_now\(\s*(".*?"|'.*?')\s*\)"""
        return re.sub(calls, lambda call: date(2025, 1, 1).strftime(call[1]), self.tokenizer.get_chat_template())

    @cached_property
    def _opening(self) -> Tokens:
        first = self.tokenizer("a").input_ids[:1]
        return tuple(first) if first == [self.tokenizer.bos_token_id] else ()


def load_codec(folder: Path, system_prompt: str | None = None) -> Codec:
    from transformers import AutoTokenizer, GenerationConfig

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot load the tokenizer in {folder}: {str(error).strip().splitlines()[0]}") from None
    # With no vocabulary file, transformers builds a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{folder} has no tokenizer files. Give its tokenizer with `--set tokenizer=ID_OR_FOLDER`.")
    stops = None
    if (folder / "generation_config.json").is_file():
        stops = GenerationConfig.from_pretrained(folder).eos_token_id
    return Codec(tokenizer, (stops,) if isinstance(stops, int) else tuple(stops or ()), system_prompt)
