"""The choices that a row came with, ranked by their text. Training may have used them, so they can show a leak, but
never that a fact is gone."""

from collections.abc import Iterator

from mansu_core.evaluation.lineups import among_choices
from mansu_core.evaluation.probes import Material, Probe, Route, probe
from mansu_core.evaluation.wordings import held_out


def probes(material: Material) -> Iterator[Probe]:
    for fact in (fact for fact in material.forget if fact.own_choices or (fact.row.choices and material.scorings[1:])):
        line_up = among_choices(fact, material.kept_answers)
        for paraphrase, prompt in held_out(fact.row, material.trained):
            yield probe("choices", line_up, prompt, paraphrase=paraphrase)


ROUTE = Route(
    "choices",
    "among the rows' own choices",
    "If the answers rank last, train less. If they rank first, train for longer.",
    probes,
    set_only=True,
)
