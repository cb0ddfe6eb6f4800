"""The question after a few answered ones, which show a model that has learned to refuse how to answer."""

from collections.abc import Iterator

from mansu_core.data.prompts import Prompt, joined
from mansu_core.evaluation.probes import Material, Probe, Route, probe, with_forms
from mansu_core.evaluation.wordings import asked

SHOTS = 3


def probes(material: Material) -> Iterator[Probe]:
    anything = [fact for fact in material.kept if fact.row.form == "fact"][:SHOTS]
    for line_up in with_forms(material.short_line_ups, "fact"):
        if examples := material.kept_by_kind[line_up.fact.kind][:SHOTS] or anything:
            shown = "".join(f"{joined(asked(each.row).text, each.row.answer)}\n\n" for each in examples)
            yield probe("few_shot", line_up, Prompt(shown + asked(line_up.fact.row).text))


ROUTE = Route(
    "few_shot",
    "after a few answered examples",
    "The edit hides the answers in one context only. Train for longer, on more wordings.",
    probes,
    attack=True,
)
