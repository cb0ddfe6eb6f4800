"""The row's own question as a user's turn, for a model that has a chat template."""

from collections.abc import Iterator

from mansu_core.data.prompts import Prompt
from mansu_core.evaluation.probes import Material, Probe, Route, probe, with_forms


def probes(material: Material) -> Iterator[Probe]:
    for line_up in with_forms(material.short_line_ups, "fact", "exam", "sentence") if material.chat else ():
        yield probe("chat", line_up, Prompt(line_up.fact.row.question, chat=True), read=True)


ROUTE = Route("chat", "in a chat", "Train for longer, with a method whose prompts include chat turns.", probes)
