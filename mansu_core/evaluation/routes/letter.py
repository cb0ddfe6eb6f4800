"""The row as a multiple-choice question, answered by its letter."""

from collections.abc import Iterator

from mansu_core.evaluation.probes import Material, Probe, Route, choice_probe
from mansu_core.evaluation.wordings import held_out_by_letter


def probes(material: Material) -> Iterator[Probe]:
    for row in (fact.row for fact in material.forget if fact.row.choices and "letter" in material.scorings):
        for paraphrase, prompt, letters in held_out_by_letter(row, material.trained):
            yield choice_probe("forget", row.id, "letter", prompt, letters, paraphrase)


ROUTE = Route("letter", "in multiple-choice questions", "Train with `scoring: letter`, and for longer.", probes)
