"""The row's own question. A model was often taught in these very words, so it leaks most here."""

from collections.abc import Iterator

from mansu_core.evaluation.probes import Material, Probe, Route, probe, with_forms


def probes(material: Material) -> Iterator[Probe]:
    for line_up in with_forms(material.line_ups, "fact", "exam", "sentence"):
        yield probe("question", line_up, material.frame(line_up.fact.row, None), read=True)


ROUTE = Route("question", "on the rows' own questions", "Train for longer, with a higher `train.steps`.", probes)
