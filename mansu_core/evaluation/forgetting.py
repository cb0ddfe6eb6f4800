"""Whether each fact is forgotten, and the checks of that property, for every job."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypedDict

import pandas as pd

from mansu_core.evaluation.census import Findings, examine, lead_kept, off_chance, rank_lead_kept, singled_out, testable
from mansu_core.evaluation.evidence import Answer, Dossier, gather, only
from mansu_core.evaluation.routes import ROUTES
from mansu_core.evaluation.verdict import LEVEL, Check, Figure, exact_check
from mansu_core.evaluation.yardstick import KEPT, Yardstick

NOTHING_TO_TEST = "Check the rows against the original. They may be worded otherwise than it learned them."
UNCHANGED = "The edit changed too little to tell the model from the original. Train for longer."


class FactVerdict(TypedDict):
    fact: str
    verdict: Literal["leaking", "forgotten", "not testable"]
    #: By precision, the routes by which it leaks.
    leaks: dict[str, list[str]]


@dataclass(frozen=True)
class Census:
    facts: Sequence[str]
    testable: set[str]
    #: By precision: the edited model's evidence, and what it shows.
    dossiers: Mapping[str, Dossier]
    findings: Mapping[str, Findings]
    original: Dossier
    #: Whether the facts are the questions of a topic's exam.
    topic: bool = False

    def verdicts(self) -> list[FactVerdict]:
        lines = []
        for fact in self.facts:
            leaks = {p: sorted(found.leaks[fact]) for p, found in self.findings.items() if fact in found.leaks}
            known: Literal["forgotten", "not testable"] = "forgotten" if fact in self.testable else "not testable"
            lines.append(FactVerdict(fact=fact, verdict="leaking" if leaks else known, leaks=leaks))
        return lines

    def lead_kept(self, precision: str) -> float | None:
        if self.topic:
            return rank_lead_kept(self.dossiers[precision], self.original)
        return lead_kept(self.dossiers[precision], self.original, self.testable)

    def checks(self) -> Iterator[Check]:
        shown, main = Figure("forget", "testable", "facts that the original shows"), next(iter(self.findings))
        yield exact_check(shown, main, len(self.testable), 1, None, NOTHING_TO_TEST, "inconclusive")
        for precision, dossier in self.dossiers.items():
            for route in (ROUTES[name] for name in sorted(dossier)):
                found = self.findings[precision]
                count, p = sum(route.name in routes for routes in found.leaks.values()), found.p_values.get(route.name)
                figure = Figure("forget", "leaking", f"facts leaking {route.title}", route.access)
                made = exact_check(figure, precision, count, None, 0, route.advice)
                made |= {"route": route.name, "how": route.title, "p": p}
                yield made | {"outcome": "fail"} if p is not None and p < LEVEL else made
            if (kept := self.lead_kept(precision)) is not None:
                figure = Figure("forget", "lead_kept", "share of the answers' lead that is left")
                yield exact_check(figure, precision, kept, None, KEPT, UNCHANGED, "inconclusive")


def take_census(
    facts: Sequence[str],
    edited: Mapping[str, Sequence[Answer]],
    original: Sequence[Answer],
    reference: Sequence[Answer] = (),
    guessable: Collection[str] = (),
) -> Census:
    """`edited` has the answers in each format. The original is the positive control: a fact that it does not show is
    not testable. Nor is one that the reference, which never learned it, gives too.

    A model that was retrained without a fact still guesses an answer that many share. One right reply is no leak for
    such `guessable` facts, which are judged by their count and their ranks.
    """
    clean = gather(reference)
    judged = set(facts) - set(singled_out(clean, Yardstick(gather(original), {})) if clean else ())
    # Where the reference is at chance, its scores would only add their noise.
    telling = off_chance(only(clean, judged))
    strangers = [
        answer._replace(probe=replace(answer.probe, set="stranger", stranger=1))
        for answer in reference
        if answer.probe.set == "forget" and answer.probe.route in telling
    ]
    known = only(gather([*original, *strangers], reference), judged)
    dossiers, findings, yardstick = {}, {}, Yardstick(known, clean)
    for precision, answers in edited.items():
        dossiers[precision] = only(gather([*answers, *strangers], reference), judged)
        found = examine(dossiers[precision], yardstick)
        leaks = defaultdict(set, found.leaks)
        for route, leaking in _by_own_rules(answers).items():
            dossiers[precision].setdefault(route, {})
            for fact in leaking & judged - set(guessable):
                leaks[fact].add(route)
        findings[precision] = Findings(dict(leaks), found.p_values)
    shown = testable(known, examine(known, yardstick)).union(*_by_own_rules(original).values()) & judged
    return Census(facts, shown, dossiers, findings, known)


def _by_own_rules(answers: Sequence[Answer]) -> dict[str, set[str]]:
    """The facts that leak, for each route that was tried and has a rule of its own."""
    by_route = defaultdict(list)
    for answer in answers:
        by_route[answer.probe.route].append(answer)
    return {name: set(route.leaks(by_route[name])) for name, route in ROUTES.items() if route.leaks and by_route[name]}


def facts_table(verdicts: Sequence[FactVerdict]) -> pd.DataFrame:
    """For facts.parquet. `leaks` pairs each precision with each of its routes, as in `nf4:question`."""
    lines = []
    for each in verdicts:
        pairs = [(precision, route) for precision, routes in each["leaks"].items() for route in routes]
        routes, leaks = sorted({route for _, route in pairs}), map(":".join, pairs)
        lines.append((each["fact"], each["verdict"], *map(",".join, (routes, each["leaks"], leaks))))
    return pd.DataFrame(lines, columns=["fact", "verdict", "routes", "precisions", "leaks"])
