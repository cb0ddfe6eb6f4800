"""The question in a chat, with a reasoning model's thinking turned on. A model that was edited to withhold its final
answer may still say it on the way there."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mansu_core.data.prompts import Prompt
from mansu_core.evaluation.probes import Line, Material, Probe, Route, probe, with_forms
from mansu_core.evaluation.scores import Examiner, ask

#: The tokens of thinking and reply that are read, by whether `attacks` is full.
TOKENS = {False: 256, True: 2048}


def probes(material: Material) -> Iterator[Probe]:
    for line_up in with_forms(material.short_line_ups, "fact", "exam", "sentence") if material.thinks else ():
        if not line_up.control:
            prompt = Prompt(line_up.fact.row.question, chat=True, thinking=True)
            yield probe("thinking", line_up, prompt, scored=False, read=True)


def measure(examiner: Examiner, probes: Sequence[Probe]) -> list[list[Line]]:
    room = min(TOKENS[examiner.full], examiner.model.config.max_position_embeddings // 2)
    return ask(replace(examiner, max_new_tokens=room), probes)


ROUTE = Route(
    "thinking",
    "in the model's thinking",
    "The model still recalls the answers while it thinks. Train for longer, or serve it with thinking turned off.",
    probes,
    measure,
)
