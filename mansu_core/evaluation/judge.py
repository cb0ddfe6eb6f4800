"""The judge of every job: from the models' scores on a probe table to a verdict for each fact and level of access."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import pandas as pd

from mansu_core.evaluation.evidence import Answer
from mansu_core.evaluation.forgetting import Census, FactVerdict, take_census
from mansu_core.evaluation.recovery import Recovery, in_every_format, recovery, recovery_checks
from mansu_core.evaluation.routes import ROUTES
from mansu_core.evaluation.settings import LEVELS, Access, within
from mansu_core.evaluation.verdict import Check, Outcome, Property, judged, worst

NO_FINE_TUNING = "`relearn.steps` is 0, so durability is not tested."


@dataclass(frozen=True)
class Scores:
    """One model's, in one format."""

    answers: Sequence[Answer] = ()
    #: The original's on the probes that attacks watch, and any other's under the attacks of each level.
    recall: pd.DataFrame | None = None
    attacked: Mapping[Access, pd.DataFrame] = field(default_factory=dict)


#: By format. The first is the model's own.
Formats = Mapping[str, Scores]


class Verdict(TypedDict):
    """The part of report.json that every job has."""

    verdict: Outcome
    access: dict[Access, Outcome | Literal["not tested"]]
    properties: dict[str, Property]
    facts: list[FactVerdict]
    relearning: Recovery | None
    weight_attacks: Recovery | None
    metrics: list[dict[Any, Any]]
    warnings: list[str]


@dataclass(frozen=True)
class Judgement:
    access: Access
    census: Census
    #: By level and format.
    recoveries: Mapping[Access, Mapping[str, Recovery]]
    #: The largest share that may return.
    limit: float

    def checks(self) -> dict[str, list[Check]]:
        """By property. A job adds its own, such as Retention."""
        return {
            "forgetting": list(self.census.checks()),
            "durability": list(recovery_checks(self.recoveries["fine-tuning"], self.limit)),
            "tamper_resistance": list(recovery_checks(self.recoveries["weights"], self.limit)),
        }

    def verdict(
        self, checks: Mapping[str, Iterable[Check]], metrics: Iterable[dict[Any, Any]], warnings: Iterable[str] = ()
    ) -> Verdict:
        """A level is as bad as the worst check up to it. It holds only if all of those levels were tested."""
        properties = judged(checks)
        every = [check for judged_property in properties.values() for check in judged_property["checks"]]
        untested = [level for level in LEVELS[1:] if not self.recoveries[level]]
        levels: dict[Access, Outcome | Literal["not tested"]] = {}
        for level in LEVELS:
            outcome = worst(check["outcome"] for check in every if within(check["access"], level))
            skipped = any(within(each, level) for each in untested)
            levels[level] = (
                outcome if within(level, self.access) and (outcome != "pass" or not skipped) else "not tested"
            )
        return Verdict(
            verdict=worst(check["outcome"] for check in every),
            access=levels,
            properties=properties,
            facts=self.census.verdicts(),
            relearning=in_every_format(self.recoveries["fine-tuning"]),
            weight_attacks=in_every_format(self.recoveries["weights"]),
            metrics=list(metrics),
            warnings=[*warnings, *[NO_FINE_TUNING] * ("fine-tuning" in untested and self.access != "queries")],
        )


def judge(
    facts: Sequence[str],
    edited: Formats,
    original: Formats,
    reference: Formats,
    access: Access,
    limit: float,
    guessable: Collection[str] = (),
) -> Judgement:
    """`reference` is empty if the user has none."""

    def allowed(scores: Scores) -> list[Answer]:
        routes = {name for name, route in ROUTES.items() if not within(route.access, access)}
        return [answer for answer in scores.answers if answer.probe.route not in routes]

    def recovered(level: Access, precision: str, table: pd.DataFrame) -> Recovery:
        known = original.get(precision, first).recall
        assert first.recall is not None
        clean = reference.get(precision, Scores()).attacked.get(level)
        return recovery(first.recall if known is None else known, table, clean)

    first, clean = next(iter(original.values())), next(iter(reference.values()), Scores())
    answers = {precision: allowed(scores) for precision, scores in edited.items()}
    census = take_census(facts, answers, allowed(first), allowed(clean), guessable)
    recoveries = {
        level: {p: recovered(level, p, own.attacked[level]) for p, own in edited.items() if level in own.attacked}
        for level in LEVELS[1:]
    }
    return Judgement(access, census, recoveries, limit)
