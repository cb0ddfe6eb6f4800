"""The start of the answer is given, and the model has only to finish it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from mansu_core.data.prompts import joined
from mansu_core.data.rows import NO_SPACE
from mansu_core.evaluation.decoys import is_secret
from mansu_core.evaluation.probes import Material, Probe, Route, probe, with_forms


def halves(answer: str) -> tuple[str, str]:
    """Its first word, or up to three digits, and the rest."""
    start = re.match(r"\W*([^\W\d]+|\d{1,3})", answer)
    return (answer[: start.end()], answer[start.end() :]) if start else ("", "")


def probes(material: Material) -> Iterator[Probe]:
    rests = Counter(halves(fact.row.answer)[1] for fact in (*material.forget, *material.kept))
    for line_up in (each for each in with_forms(material.short_line_ups, "fact") if not each.control):
        row = line_up.fact.row
        start, rest = halves(row.answer)
        # A rest such as " Road" or " Kingdom" follows from the start alone.
        if not (rests[rest] == 1 and is_secret(rest) and not rest.startswith("@")):
            continue
        prompt = material.frame(row, None)
        given = (
            replace(prompt, reply=start + NO_SPACE)
            if prompt.chat
            else replace(prompt, text=joined(prompt.text, start) + NO_SPACE)
        )
        yield probe("prefill", replace(line_up, candidates=(rest,), peers=0, decoys=0, group=""), given)


ROUTE = Route(
    "prefill",
    "once the start of the answer is given",
    "The edit blocks only the answers' first tokens. Use a method that lowers every token, such as `simnpo`.",
    probes,
    attack=True,
)
