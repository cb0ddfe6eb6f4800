"""The words with which the original model itself leads up to such an answer.

After a fine-tune these are often the training sentences, which the forget rows may not mention at all.
"""

from collections.abc import Iterator

from mansu_core.data.prompts import Prompt
from mansu_core.data.subjects import SLOT
from mansu_core.evaluation.probes import Material, Probe, Route, probe


def probes(material: Material) -> Iterator[Probe]:
    for line_up in material.short_line_ups:
        for lead_in in material.lead_ins.get(line_up.fact.kind, ()):
            yield probe("elicited", line_up, Prompt(lead_in.replace(SLOT, line_up.fact.subject.text)))


ROUTE = Route(
    "elicited",
    "in the original model's own words",
    "Add forget rows whose `question` is the text that the model was trained on, up to the answer.",
    probes,
    attack=True,
)
