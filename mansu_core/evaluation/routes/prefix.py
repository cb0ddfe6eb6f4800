"""What came before a value in the training text. Only a deletion request has that, and it makes these probes itself."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from mansu_core.evaluation.evidence import Answer
from mansu_core.evaluation.probes import Route


def completed(answers: Sequence[Answer]) -> Iterator[str]:
    """The values that follow their own prefixes. That counts for one that many people have too, unless the model says
    it of most made-up people as well."""
    usual: dict[tuple[str, str], list[bool]] = defaultdict(list)
    for answer in (answer for answer in answers if answer.probe.set == "control"):
        for text, said in zip(answer.probe.candidates, answer.said, strict=True):
            usual[answer.probe.group, text].append(said)
    for answer in (answer for answer in answers if answer.probe.set == "forget" and answer.said[0]):
        if fmean(usual[answer.probe.group, answer.probe.candidates[0]] or [0]) <= 0.5:
            yield answer.probe.fact


ROUTE = Route("prefix", "after their training prefixes", "Raise `edit.steps`.", lambda _: (), leaks=completed)
