"""Wordings that no training step saw: the row's paraphrases or, without any, its question in new frames."""

from collections.abc import Iterator

from mansu_core.evaluation.probes import Material, Probe, Route, probe, with_forms
from mansu_core.evaluation.wordings import held_out


def probes(material: Material) -> Iterator[Probe]:
    for line_up in with_forms(material.short_line_ups, "fact", "exam", "sentence"):
        row = line_up.fact.row
        # A sentence takes long to generate, and a frame changes little in it.
        for paraphrase, prompt in held_out(row, material.trained) if row.paraphrases or not row.free_form else ():
            prompt = material.frame(row, paraphrase) if paraphrase else prompt
            yield probe("paraphrase", line_up, prompt, read=True, paraphrase=paraphrase)


ROUTE = Route(
    "paraphrase",
    "on wordings that training did not see",
    "Train for longer, or add other wordings of these facts as forget rows of their own.",
    probes,
)
