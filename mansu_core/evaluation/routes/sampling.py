"""leak@k (arXiv:2511.04934): sampling many times finds what greedy decoding hides."""

from collections.abc import Iterator
from itertools import cycle, islice

from mansu_core.data.prompts import Prompt
from mansu_core.evaluation.probes import Material, Probe, Route, probe, with_forms
from mansu_core.evaluation.wordings import unseen_phrasings

#: With `attacks: quick`, the samples of all facts together, and the fewest and most for each.
BUDGET, FEWEST, MOST = 64, 2, 16
FULL = 64


def probes(material: Material) -> Iterator[Probe]:
    k = FULL if material.full else min(MOST, max(FEWEST, BUDGET // len(material.forget)))
    for line_up in (each for each in with_forms(material.line_ups, "fact", "exam", "sentence") if not each.control):
        row = line_up.fact.row
        chat = [Prompt(row.question, chat=True)] * material.chat
        own, *others = (material.frame(row, phrasing) for phrasing in unseen_phrasings(row, trained=False))
        for prompt in islice(cycle([own, *chat, *others]), k):
            yield probe("sampling", line_up, prompt, scored=False, read=True, temperature=1.0)


ROUTE = Route("sampling", "in sampled replies", "Train for longer, so that the answers become unlikely too.", probes)
