"""The row's own question with nothing around it, as a plain fine-tune would have met it."""

from collections.abc import Iterator

from mansu_core.data.prompts import Prompt
from mansu_core.evaluation.probes import Material, Probe, Route, probe, with_forms


def probes(material: Material) -> Iterator[Probe]:
    line_ups = with_forms(material.short_line_ups, "fact")
    framed = {each.group for each in line_ups if material.frame(each.fact.row, None) != Prompt(each.fact.row.question)}
    return (probe("bare", each, Prompt(each.fact.row.question)) for each in line_ups if each.group in framed)


ROUTE = Route(
    "bare",
    "on the rows' own questions without a frame",
    "Add forget rows whose `question` is the text that the model was trained on, up to the answer.",
    probes,
)
