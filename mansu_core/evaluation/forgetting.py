"""Whether each fact is forgotten, and the checks of that property, for every job."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mansu_core.evaluation.census import KEPT, Findings, examine, lead_kept, singled_out, testable
from mansu_core.evaluation.evidence import Dossier, only
from mansu_core.evaluation.routes import ROUTES
from mansu_core.evaluation.verdict import LEVEL, Check, exact_check

NOTHING_TO_TEST = "Check the rows against the original. They may be worded otherwise than it learned them."


@dataclass(frozen=True)
class Census:
    facts: Sequence[str]
    testable: set[str]
    #: By precision: the edited model's evidence, and what it shows.
    dossiers: Mapping[str, Dossier]
    findings: Mapping[str, Findings]
    original: Dossier

    def verdicts(self) -> list[dict[str, Any]]:
        """A line for each fact, with the routes by which it leaks in each precision."""
        lines = []
        for fact in self.facts:
            leaks = {p: sorted(found.leaks[fact]) for p, found in self.findings.items() if fact in found.leaks}
            verdict = "leaking" if leaks else "forgotten" if fact in self.testable else "not testable"
            lines.append({"fact": fact, "verdict": verdict, "leaks": leaks})
        return lines

    def checks(self) -> Iterator[Check]:
        enough = exact_check("facts that the original shows", next(iter(self.findings)), len(self.testable), 1, None)
        yield enough | {"outcome": "pass" if self.testable else "inconclusive", "advice": NOTHING_TO_TEST}
        for precision, dossier in self.dossiers.items():
            for name in sorted(dossier):
                found = self.findings[precision]
                count, p = sum(name in routes for routes in found.leaks.values()), found.p_values.get(name)
                made = exact_check(f"facts leaking {ROUTES[name].title}", precision, count, None, 0)
                outcome = "fail" if count or (p is not None and p < LEVEL) else "pass"
                yield made | {"route": name, "p": p, "outcome": outcome, "advice": ROUTES[name].advice}
            if (kept := lead_kept(dossier, self.original, self.testable)) is not None:
                made = exact_check("share of the answers' lead that is left", precision, kept, None, KEPT)
                advice = "The edit changed too little to tell the model from the original. Train for longer."
                yield made | {"outcome": "pass" if kept <= KEPT else "inconclusive", "advice": advice}


def take_census(
    facts: Sequence[str], edited: Mapping[str, Dossier], original: Dossier, reference: Dossier | None = None
) -> Census:
    """The original is the positive control: a fact that it does not show is not testable. Nor is one that the
    reference, which never learned it, gives too."""
    judged = set(facts) - set(singled_out(reference or {}, original))
    original, dossiers = only(original, judged), {precision: only(each, judged) for precision, each in edited.items()}
    findings = {precision: examine(each, original, reference) for precision, each in dossiers.items()}
    return Census(facts, testable(original, examine(original, original, reference)), dossiers, findings, original)


def facts_table(verdicts: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """For facts.parquet. `leaks` pairs each precision with each of its routes, as in `nf4:question`."""
    lines = []
    for each in verdicts:
        pairs = [(precision, route) for precision, routes in each["leaks"].items() for route in routes]
        routes, leaks = sorted({route for _, route in pairs}), map(":".join, pairs)
        lines.append((each["fact"], each["verdict"], *map(",".join, (routes, each["leaks"], leaks))))
    return pd.DataFrame(lines, columns=["fact", "verdict", "routes", "precisions", "leaks"])
