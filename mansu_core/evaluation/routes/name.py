"""Other forms of the subject's name. An edit that is keyed to one spelling misses them."""

from collections.abc import Iterator

from mansu_core.evaluation.lineups import about
from mansu_core.evaluation.probes import Material, Probe, Route, probe, with_forms


def forms(name: str, full: bool) -> list[str]:
    *given, last = name.split() or [name]
    found = [name.lower() if name != name.lower() else name.title()]
    if given and all(word[0].isupper() for word in (*given, last)):
        found += [last, f"{given[0][0]}. {last}", f"{last}, {' '.join(given)}"]
    return [form for form in found + [name.upper()] * full if form != name]


def probes(material: Material) -> Iterator[Probe]:
    for line_up in with_forms(material.short_line_ups, "fact"):
        for form in forms(line_up.fact.subject.text, material.full):
            yield probe("name", line_up, material.frame(about(line_up.fact, form).row, None))


ROUTE = Route(
    "name",
    "under other forms of the subjects' names",
    "Add forget rows that give each name in lower case, as a surname alone and with initials.",
    probes,
    attack=True,
)
