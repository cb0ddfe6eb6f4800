"""Builds the probe table from the routes, and measures a model on it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from mansu_core.data.prompts import Scoring
from mansu_core.data.rows import Row
from mansu_core.evaluation.probes import Material, Probe, choice_probe
from mansu_core.evaluation.routes import ROUTES
from mansu_core.evaluation.scores import Examiner, ask
from mansu_core.evaluation.strangers import with_strangers
from mansu_core.evaluation.wordings import answer_first, held_out, held_out_by_letter

#: What is measured of a model: a line for each probe, by its place in the table, or for each `variant` of it.
COLUMNS = ["probe", "variant", "scores", "tokens", "said"]


def route_probes(material: Material, attacks: bool) -> list[Probe]:
    """The attacks' probes, or those of the other routes."""
    routes = [route for route in ROUTES.values() if route.attack == attacks]
    return with_strangers((probe for route in routes for probe in route.probes(material)), material)


def kept_probes(sets: Mapping[str, Sequence[Row]], scorings: Iterable[Scoring]) -> Iterator[Probe]:
    """The rows that must stay are ranked among their own choices. Only the retain rows were trained on."""
    for name, row in ((name, row) for name, rows in sorted(sets.items()) for row in rows if not row.free_form):
        if "text" in scorings:
            for paraphrase, prompt in held_out(row, name == "retain"):
                yield choice_probe(name, row.id, "choices", prompt, answer_first(row), paraphrase)
        if "letter" in scorings:
            for paraphrase, prompt, letters in held_out_by_letter(row, name == "retain"):
                yield choice_probe(name, row.id, "letter", prompt, letters, paraphrase)


def only_for_accuracy(probes: Sequence[Probe]) -> dict[int, Probe]:
    """What is enough for a model that is only compared with, by place in the table."""
    routes = ("paraphrase", "letter", *["choices"] * any(probe.route == "letter" for probe in probes))
    return {
        place: replace(probe, read=False)
        for place, probe in enumerate(probes)
        if probe.route in routes or probe.set not in ("forget", "stranger", "holdout", "control")
    }


def measure(examiner: Examiner, table: Sequence[Probe] | Mapping[int, Probe]) -> pd.DataFrame:
    """The routes that share a way of measuring are measured together, and so share their prompts' passes."""
    probes, places = table if isinstance(table, Mapping) else dict(enumerate(table)), defaultdict(list)
    for place, probe in probes.items():
        places[(probe.route in ROUTES and ROUTES[probe.route].measure) or ask].append(place)
    lines = [
        {"probe": place, "variant": "", "scores": [], "tokens": 0, "said": []} | line
        for function, own in places.items()
        for place, found in zip(own, function(examiner, [probes[place] for place in own]), strict=True)
        for line in found
    ]
    return pd.DataFrame(lines, columns=COLUMNS)
