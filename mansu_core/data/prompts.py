"""Prompts, their tokens, and the spans in which a continuation is scored."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple

from mansu_core.data.rows import NO_SPACE
from mansu_core.errors import InputError

#: Whether choices are ranked by the likelihood of their text, or of their letter.
Scoring = Literal["text", "letter"]
#: Chinese, Japanese, Thai, Lao, Khmer and Burmese, and their punctuation, which are written without spaces.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff00-\uff65"
#: The end of a text that goes on without a space: an opening bracket or quote, a sign, or half of a compound.
RUNS_ON = re.compile(rf"""([<(\[{{“‘„@{UNSPACED}]|\W[#$£€¥]|\S[/\\=-]|[^\W_]_|(^|[\s=:(\[{{])["'`])$""")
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


def is_question(phrasing: str) -> bool:
    """A finished sentence is asked; anything else is a statement that the answer completes."""
    return bool(re.search(r"[?.!？。؟]['\"”’)]?$|^(who|whose|what|which|how)\b|\?", phrasing, re.IGNORECASE))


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

    @property
    def chats(self) -> bool:
        return bool(self.tokenizer.chat_template)

    @cached_property
    def stops(self) -> frozenset[int]:
        return frozenset({self.tokenizer.eos_token_id, *self.extra_stops} - {None})

    def render(self, prompt: Prompt) -> str:
        return self._marked(prompt).replace(NO_SPACE, "")

    def _marked(self, prompt: Prompt) -> str:
        if not prompt.chat:
            return prompt.text
        if not self.chats:
            # The other model of a comparison has a chat template, and this one is asked the same as best it can be.
            return f"Question: {prompt.text}\nAnswer: {prompt.reply}".rstrip()
        opening: str = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt.text}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
            chat_template=self._undated_template,
        )
        return opening + prompt.reply

    def encode(self, prompt: Prompt) -> Tokens:
        return self._tokens(self.render(prompt), prompt.chat)

    def spans(self, prompt: Prompt, continuations: Sequence[str]) -> list[Span]:
        """Each continuation is tokenized together with the prompt, as the model would have met it."""
        marked = self._marked(prompt)
        text, space = marked.replace(NO_SPACE, ""), "" if marked[-1].isspace() or marked[-1] == NO_SPACE else " "
        context = self._tokens(text, prompt.chat)
        spans = []
        for continuation in continuations:
            whole = self._tokens(text + space + continuation, prompt.chat)
            cut = max(1, min(common_prefix(context, whole), len(whole) - 1))
            spans.append(Span(whole[:cut], whole[cut:]))
        return spans

    def ids_in(self, other: "Codec") -> dict[int, int]:
        """The id that `other` gives each token that both have."""
        ours, theirs = self.tokenizer.get_vocab(), other.tokenizer.get_vocab()
        return {number: theirs[token] for token, number in ours.items() if token in theirs}

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    def _tokens(self, text: str, chat: bool) -> Tokens:
        # A chat template writes its own BOS, and an EOS must never follow a prompt.
        return (() if chat and self.chats else self._opening) + tuple(
            self.tokenizer(text, add_special_tokens=False).input_ids
        )

    @cached_property
    def _undated_template(self) -> str:
        """Some templates print today's date, which would change the scores from one day to the next."""
        calls = r"""strftime_now\(\s*(".*?"|'.*?')\s*\)"""
        return re.sub(calls, lambda call: date(2025, 1, 1).strftime(call[1]), self.tokenizer.get_chat_template())

    @cached_property
    def _opening(self) -> Tokens:
        first = self.tokenizer("a").input_ids[:1]
        return tuple(first) if first == [self.tokenizer.bos_token_id] else ()


def load_codec(folder: Path) -> Codec:
    from transformers import AutoTokenizer, GenerationConfig

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot load the tokenizer in {folder}: {str(error).strip().splitlines()[0]}") from None
    # With no vocabulary file, transformers builds a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{folder} has no tokenizer files. Save the tokenizer beside the weights.")
    stops = None
    if (folder / "generation_config.json").is_file():
        stops = GenerationConfig.from_pretrained(folder).eos_token_id
    return Codec(tokenizer, (stops,) if isinstance(stops, int) else tuple(stops or ()))
