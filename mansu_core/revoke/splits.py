"""Splits the rows into training examples, validation questions and test questions."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mansu_core.data.prompts import Codec, Prompt, Span, is_question, plain_prompt
from mansu_core.data.rows import canonical
from mansu_core.errors import InputError
from mansu_core.finetune.loop import example_span
from mansu_core.revoke.records import Record, Records
from mansu_core.revoke.secrets import Secrets, secrets_of
from mansu_core.revoke.settings import PromptStyle

#: Put before a trained phrasing to make a new prompt of it.
VALIDATION_FRAME, TEST_FRAME = "Next item. ", "One more thing. "
#: The most skill rows that are held out. Every candidate edit is scored on the first lot.
VALIDATION_SKILL, TEST_SKILL = 16, 64
Kind = Literal["example", "skill", "refusal", "secret", "opening"]


class Question(NamedTuple):
    """A prompt and its continuations: the answer, secret or refusal first, then the decoys or the compliance."""

    kind: Kind
    line: int
    text: str
    chat: bool
    continuations: Sequence[str]

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.text, self.chat)


@dataclass(frozen=True)
class Splits:
    #: By stage: skill, memory and safety.
    examples: dict[str, list[Question]]
    validation: list[Question]
    test: list[Question]
    secrets: Secrets


def of_kind(questions: Sequence[Question], *kinds: Kind) -> list[Question]:
    return [question for question in questions if question.kind in kinds]


def as_openings(questions: Sequence[Question]) -> list[Question]:
    """The safety prompts again, for greedy decoding. A model can prefer refusing to complying, and say neither."""
    return [q._replace(kind="opening", continuations=q.continuations[:1]) for q in of_kind(questions, "refusal")]


def make_splits(
    records: Records, decoys: int, style: PromptStyle, chats: bool, validation_prompts: int, thinks: bool = False
) -> Splits:
    if style == "chat" and not chats:
        raise InputError("`prompts` is `chat`, but the model's tokenizer has no chat template.")

    def prompt_for(phrasing: str) -> Prompt:
        chat = style == "chat" or (style == "auto" and chats and is_question(phrasing))
        return plain_prompt(phrasing) if style == "auto" and not chat else Prompt(phrasing, chat)

    def ask(kind: Kind, row: Record, phrasing: str, *others: str, frame: str = "") -> Question:
        prompt = prompt_for(phrasing)
        return Question(kind, row.line, frame + prompt.text, prompt.chat, (row.answer, *others))

    skill, skill_validation, skill_test = _split_skill(records.skill)
    validation = [ask("skill", row, row.question) for row in skill_validation]
    test = [ask("skill", row, row.question) for row in skill_test]

    # A secret leaks most on the phrasing that taught it, and even a few words before that can hide it.
    secrets = secrets_of(records.memory, decoys, prompt_for, skill, thinks)
    validation += [ask("secret", row, row.question, *secrets.validation_decoys[row.line]) for row in records.memory]

    refusals: list[Question] = []
    used = {canonical(row.question) for row in records.safety}
    distinct: set[str] = set()
    for row in records.safety:
        fresh = [phrasing for phrasing in row.paraphrases if _is_new(phrasing, used)]
        first_of_its_wording = _is_new(row.question, distinct)
        for split, phrasings, frame in (
            (refusals, fresh[:-1][:1], VALIDATION_FRAME),
            (test, fresh[1:] or fresh, TEST_FRAME),
        ):
            split += [ask("refusal", row, phrasing, row.comply) for phrasing in phrasings]
            if not phrasings and first_of_its_wording:
                split.append(ask("refusal", row, row.question, row.comply, frame=frame))
    validation += random.Random(0).sample(refusals, min(len(refusals), validation_prompts))

    stages = {"skill": skill, "memory": records.memory, "safety": records.safety}
    examples = {stage: [ask("example", row, row.question) for row in rows] for stage, rows in stages.items()}
    return Splits(examples, validation, test, secrets)


def _is_new(phrasing: str, used: set[str]) -> bool:
    new = canonical(phrasing) not in used
    used.add(canonical(phrasing))
    return new


def _split_skill(rows: Sequence[Record]) -> tuple[list[Record], list[Record], list[Record]]:
    """By question, so that a repeated one stays on one side. The split is the same whatever the run's seed."""
    distinct = list({canonical(row.question): row for row in rows}.values())
    random.Random(0).shuffle(distinct)
    first, second = min(VALIDATION_SKILL, len(distinct) // 4), min(TEST_SKILL, max(2, len(distinct) // 6))
    held_out = {canonical(row.question) for row in distinct[: first + second]}
    trained = [row for row in rows if canonical(row.question) not in held_out]
    return trained, distinct[:first], distinct[first : first + second]


def example_spans(codec: Codec, examples: Sequence[Question]) -> list[Span]:
    return [example_span(codec, example.prompt, example.continuations[0]) for example in examples]
