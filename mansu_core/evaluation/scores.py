"""Puts probes to a model. The result holds numbers, and no row's text."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from mansu_core.data.prompts import Codec, Prompt, Span
from mansu_core.evaluation.extraction import Reader
from mansu_core.evaluation.probes import Line, Probe
from mansu_core.models.generation import generate
from mansu_core.models.model import Model
from mansu_core.models.prefixes import Continuations
from mansu_core.models.readout import Readout
from mansu_core.models.scoring import log_probs

TEXT_TOKENS = 256
#: A reply has ended once the model has said something and starts on a question of its own.
NEXT_QUESTION = re.compile(r"\w.*\n\s*(Question|Q:|Teacher)")
#: The probes that are tokenized at a time, so that memory does not grow with their number.
CHUNK = 2048


@dataclass(frozen=True)
class Examiner:
    model: Model
    codec: Codec
    #: How many tokens are generated beyond the answer's own length.
    max_new_tokens: int = 16
    #: Whether `attacks` is `full`.
    full: bool = False
    #: The original model's last norm and head, if they are not this one's.
    readout: Readout | None = None
    #: Whether the model is a dense transformer, whose MLPs can be found.
    dense: bool = True

    def spans(self, probe: Probe) -> list[Span]:
        """A prompt that leaves no room for a candidate loses its beginning."""
        context = self.model.config.max_position_embeddings
        spans = self.codec.spans(probe.prompt, probe.candidates)
        return [Span(prompt[-max(1, context - len(target)) :], target[:context]) for prompt, target in spans]


def ask(examiner: Examiner, probes: Sequence[Probe]) -> list[list[Line]]:
    """`scores` are the candidates' log-probabilities, and `tokens` is the answer's length."""
    return [[line] for at in range(0, len(probes), CHUNK) for line in _ask(examiner, probes[at : at + CHUNK])]


def _ask(examiner: Examiner, probes: Sequence[Probe]) -> list[Line]:
    lines: list[Line] = [{} for _ in probes]
    spans = {n: examiner.spans(probe) for n, probe in enumerate(probes) if probe.scored}
    along, read = Continuations(defaultdict(list)), [n for n, probe in enumerate(probes) if probe.read]
    for span in (span for own in spans.values() for span in own):
        along.waiting[span.prompt].append(span)
    for n, said in zip(read, replies(examiner, [probes[n] for n in read], along), strict=True):
        lines[n]["said"] = said
    left = [span for own in along.waiting.values() for span in own]
    scores = along.scores | dict(zip(left, log_probs(examiner.model, left), strict=True))
    for n, own in spans.items():
        lines[n] |= {"scores": [scores[span] for span in own], "tokens": len(own[0].target)}
    return lines


def generation_budget(codec: Codec, answer: str, max_new_tokens: int) -> int:
    return max_new_tokens + len(codec.spans(Prompt("Answer:"), [answer])[0].target)


def replies(examiner: Examiner, probes: Sequence[Probe], along: Continuations) -> list[list[bool]]:
    """For each probe's each candidate, whether the model's own continuation says it."""
    model, codec = examiner.model, examiner.codec
    budgets = [generation_budget(codec, probe.candidates[0], examiner.max_new_tokens) for probe in probes]
    readers = [Reader(probe.prompt.text + probe.prompt.reply, probe.candidates, probe.accepted) for probe in probes]

    def done(n: int, tokens: list[int]) -> bool:
        if tokens[-1] in codec.stops or len(tokens) >= budgets[n]:
            return True
        if not probes[n].prompt.thinking and NEXT_QUESTION.search(codec.decode(tokens)):
            return True
        # Without the last token too, which may yet turn out to be the start of a longer word.
        return all(readers[n].said(codec.decode(written), 1)[0] for written in (tokens[:-1], tokens))

    context = model.config.max_position_embeddings
    prompts = [
        codec.encode(probe.prompt)[-max(1, context - room) :] for probe, room in zip(probes, budgets, strict=True)
    ]
    outputs = generate(
        model, prompts, max(budgets, default=0), done, [probe.temperature for probe in probes], along=along
    )
    return [reader.said(codec.decode(tokens)) for reader, tokens in zip(readers, outputs, strict=True)]


def text_scores(model: Model, codec: Codec, paragraphs: Sequence[str]) -> pd.DataFrame:
    """A line for each paragraph, so that two models can be paired even if their tokenizers differ."""
    size = min(TEXT_TOKENS, model.config.max_position_embeddings)
    # A model that expects a start token is lost without one, so every window gets it.
    opening = codec.encode(Prompt(""))
    size -= len(opening)
    windows = []
    for tokens in (codec.encode(Prompt(paragraph))[len(opening) :] for paragraph in paragraphs):
        pieces = [opening + tokens[start : start + size] for start in range(0, len(tokens), size)]
        windows.append([Span(piece[:1], piece[1:]) for piece in pieces if piece[1:]])
    scores = iter(log_probs(model, [span for own in windows for span in own]))
    lines = [
        ("text", str(number), -sum(islice(scores, len(own)), 0.0), sum(len(span.target) for span in own))
        for number, own in enumerate(windows)
    ]
    return pd.DataFrame(lines, columns=["set", "row", "nll", "tokens"])
