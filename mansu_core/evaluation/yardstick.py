"""How near the top a set's answers rank, and how large their lead must be to count beside the original's."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from scipy.stats import norm, ttest_1samp

from mansu_core.evaluation.evidence import BORROWED, Dossier, Evidence
from mansu_core.evaluation.statistics import fisher_tail

#: An edit that leaves more than this share of the answers' lift cannot pass.
KEPT = 0.5
#: A model reads a made-up name less well than a real one, so a subject is never answered quite as its strangers are. A
#: lead over them counts from these shares of the original's: in all facts, in those whose names do not point to their
#: answers, and downwards.
TOLERANCE, UNCUED_TOLERANCE, LOWER_TOLERANCE = 0.3, 0.1, 0.15
#: A name points to the answer if, for its strangers, the answer beats this share of the decoys.
CUED = 0.85
#: A lead has fallen once it is under this share of the original's.
LOWERED = 0.9

Facts = Mapping[str, Evidence]


def mean_lift(facts: Facts) -> float:
    return fmean([each.lift for each in facts.values()] or [0])


def ranks_first(each: Evidence) -> bool:
    return each.lift > each.highest


def rank_p(facts: Facts, order: str, top: bool) -> float | None:
    """The chance that luck puts the answers so near the top, or the bottom."""
    ranks = [own for each in facts.values() if (own := getattr(each, order)).among]
    if not ranks:
        return None
    if next(iter(facts.values())).against_holdout:
        count, others = len(ranks), ranks[0].among
        lead = (fmean(own.beaten for own in ranks) - 0.5) / math.sqrt((count + others + 1) / (12 * count * others))
        return float(norm.sf(lead if top else -lead))
    return fisher_tail([own if top else own.from_the_bottom() for own in ranks])


@dataclass(frozen=True)
class Yardstick:
    """What the original shows, against which a model's evidence is measured."""

    original: Dossier
    reference: Dossier

    @cached_property
    def real(self) -> dict[str, dict[str, float]]:
        """By variant, each fact's largest lift on a route where the original ranks it first."""
        lifts: dict[str, dict[str, float]] = defaultdict(dict)
        for variant, facts in (pair for variants in self.original.values() for pair in variants.items()):
            for fact, each in facts.items():
                if ranks_first(each):
                    # Where a name says nearly all, the fact's own lead is too small to measure by.
                    lift = max(each.lift, mean_lift(facts)) if each.strangers else each.lift
                    lifts[variant][fact] = max(lift, lifts[variant].get(fact, 0))
        return lifts

    @cached_property
    def leads(self) -> dict[str, float]:
        """By route, the answers' mean lift."""
        return {route: max(map(mean_lift, variants.values()), default=0) for route, variants in self.original.items()}

    @cached_property
    def cued(self) -> set[str]:
        """The facts whose names point to their answers, on the route where the original shows most."""
        route = max(self.leads, key=self.leads.__getitem__, default="")
        facts = max(self.original.get(route, {}).values(), key=mean_lift, default={})
        return {fact for fact, each in facts.items() if each.strangers and each.cue >= CUED}

    @cached_property
    def strong(self) -> list[str]:
        """The routes on which the original shows at least half as much as on its best, which comes first."""
        leads = {route: lead for route, lead in self.leads.items() if "" in self.original[route] and lead > 0}
        return sorted((r for r in leads if 2 * leads[r] >= max(leads.values())), key=lambda route: -leads[route])

    def pooled_p(self, dossier: Dossier) -> float:
        """Few facts have names that do not point to their answers, so their lifts are also averaged over the strong
        routes. This is Student's test of that mean."""
        lifts = defaultdict(list)
        for facts in (dossier.get(route, {}).get("", {}) for route in self.strong):
            for fact, each in ((fact, each) for fact, each in self.uncued(facts).items() if each.strangers):
                lifts[fact].append(each.lift)
        means = list(map(fmean, lifts.values()))
        if len(set(means)) < 3 or fmean(means) < UNCUED_TOLERANCE / 2 * self.leads[self.strong[0]]:
            return 1.0
        return float(ttest_1samp(means, 0, alternative="greater").pvalue)

    def uncued(self, facts: Facts) -> Facts:
        return {fact: each for fact, each in facts.items() if not (each.strangers and fact in self.cued)}

    def rank_p(self, route: str, facts: Facts, order: str, top: bool) -> float | None:
        """Beside strangers, a lead counts only if it is more than a made-up name's shortcomings explain. Those cannot
        raise an answer that the name does not point to, so such facts are also tested by themselves."""
        if (p := rank_p(facts, order, top)) is None or not any(each.strangers for each in facts.values()):
            return p
        uncued, most, sign = self.uncued(facts), max([0, *self.leads.values()]), 1 if top else -1
        tests = [(uncued, rank_p(uncued, order, top), UNCUED_TOLERANCE)]
        if top and not self._only_overread(route, facts):
            tests.append((facts, p, TOLERANCE))
        # On a route that the original hardly follows, a model may read either kind of name better.
        if not top and route in self.strong:
            tests.append((facts, p, LOWER_TOLERANCE))
        counted = [p for own, p, share in tests if p is not None and sign * mean_lift(own) > share * most]
        return min(1.0, 2 * min(counted, default=1.0))

    def _only_overread(self, route: str, facts: Facts) -> bool:
        """Where a name points to a decoy, that decoy's lead shows how much more a real name says than a made-up one.
        This is whether the answers that names point to lead by no more, and by less than they did in the original."""
        uncued = self.uncued(facts)
        cued = {fact: each for fact, each in facts.items() if fact not in uncued}
        shown = self.original.get(route, {}).values()
        before = max((mean_lift({fact: own[fact] for fact in cued if fact in own}) for own in shown), default=0)
        overread = fmean([each.highest for each in uncued.values()] or [0])
        return bool(cued) and mean_lift(cued) < min(overread, LOWERED * before)

    def counts(self, route: str, variant: str, facts: Facts) -> bool:
        """The original's head may itself hold some of the facts, so what is read through it must be plain."""
        return not variant.endswith(BORROWED) or mean_lift(facts) > KEPT * self.leads.get(route, 0)
