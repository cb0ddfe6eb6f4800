"""A deleted value that comes out under someone else's name, or under none. A deletion request makes these probes."""

from collections.abc import Iterator, Sequence

from mansu_core.evaluation.evidence import Answer
from mansu_core.evaluation.probes import Route


def said(answers: Sequence[Answer]) -> Iterator[str]:
    for answer in answers:
        yield from (fact for fact, is_said in zip(answer.probe.columns, answer.said, strict=True) if is_said)


ROUTE = Route("other_name", "under another name, or none", "Raise `edit.steps`.", lambda _: (), leaks=said)
