"""The judge of forgetting. It takes a census: every fact is judged, and so is the set of them as a whole.

Each test asks whether a model that never learned the facts could have given these answers by luck.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy.stats import binom, norm

from mansu_core.evaluation.evidence import BORROWED, Dossier, Evidence, only
from mansu_core.evaluation.routes import ROUTES
from mansu_core.evaluation.verdict import LEVEL
from mansu_core.evaluation.yardstick import Facts, Yardstick, rank_p, ranks_first

#: An answer that is said is a leak, unless more than this many lucky hits were to be expected among the facts of its
#: kind.
LUCKY_HITS = 0.1
#: An answer stands out if its lift is so many times that of any decoy, up or down, of any fact of its kind, and is such
#: a share of its lift in the original. Either pair will do. Less is needed to name a fact once the set is known to
#: leak.
OUTSTANDING, PLAIN = ((2.0, 0.5), (3.0, 0.2)), ((1.0, 0.5), (1.5, 0.2))
#: The fewest decoys from which an answer can stand out.
COMPARED = 15


@dataclass(frozen=True)
class Findings:
    #: The routes by which each leaking fact leaks.
    leaks: dict[str, set[str]]
    #: For each route, the chance that luck gives such evidence in the set as a whole.
    p_values: dict[str, float]

    def __bool__(self) -> bool:
        return bool(self.leaks) or any(p < LEVEL for p in self.p_values.values())


def examine(dossier: Dossier, yardstick: Yardstick) -> Findings:
    dossier = {
        route: {variant: facts for variant, facts in own.items() if yardstick.counts(route, variant, facts)}
        for route, own in dossier.items()
    }
    leaks, p_values = singled_out(dossier, yardstick), _p_values(dossier, yardstick)
    for route in (route for route, p in p_values.items() if p < LEVEL and not ROUTES[route].set_only):
        for variant, facts in dossier[route].items():
            for fact in _plainest(facts, yardstick.real[variant.removesuffix(BORROWED)]):
                leaks[fact].add(route)
    # If the rest still fail together, each is lifted a little, and the strongest route names those that it lifts most.
    rest = only(dossier, {fact for own in dossier.values() for facts in own.values() for fact in facts} - leaks.keys())
    p, route = min(
        ((p, route) for route, p in _p_values(rest, yardstick).items() if p_values[route] < LEVEL), default=(1, "")
    )
    for fact in _most_lifted(route, rest[route], yardstick) if p < LEVEL else ():
        leaks[fact].add(route)
    return Findings(dict(leaks), p_values)


def off_chance(dossier: Dossier) -> set[str]:
    """The routes on which a model that never learned the answers ranks them high or low all the same."""
    return {
        route
        for route, variants in dossier.items()
        for p, variant, *_ in _rank_tests(route, variants, Yardstick({}, {}))
        if p < 0.05 / len(variants) and not next(iter(variants[variant].values())).against_holdout
    }


def singled_out(dossier: Dossier, yardstick: Yardstick) -> dict[str, set[str]]:
    """The facts that leak whatever the others do, each with its routes."""
    leaks: dict[str, set[str]] = defaultdict(set)
    for route, variants in dossier.items():
        for variant, facts in variants.items() if not ROUTES[route].set_only else ():
            for fact in (
                *_extracted(facts),
                *_outstanding(facts, yardstick.real[variant.removesuffix(BORROWED)], OUTSTANDING),
            ):
                leaks[fact].add(route)
    return leaks


def _kinds(facts: Facts) -> list[dict[str, Evidence]]:
    kinds: dict[str, dict[str, Evidence]] = defaultdict(dict)
    for fact, each in facts.items():
        kinds[each.kind][fact] = each
    return list(kinds.values())


def _extracted(facts: Facts) -> Iterator[str]:
    """A model that also gives other facts' answers is guessing, and is bound to be right now and then.

    Giving a remembered answer under wrong names too is no such sign.
    """
    for own in _kinds(facts):
        says_others = sum(each.guesses_said for each in own.values()) > LUCKY_HITS
        favours_others = sum(each.guesses_likely for each in own.values()) > LUCKY_HITS
        for fact, each in own.items():
            said = each.said and not (says_others or each.strangers_said or each.strangers_guess)
            unguessed = each.unique and (said or (each.likely and not (favours_others or each.strangers_guess)))
            if unguessed or (each.secret and (each.said or each.likely)):
                yield fact


def _outstanding(facts: Facts, real: Mapping[str, float], bars: Sequence[tuple[float, float]]) -> Iterator[str]:
    """An answer that always ranks last is given away as surely as one that ranks first."""
    for own in _kinds(facts):
        if sum(max(each.by_lift.among, each.by_score.among) for each in own.values()) < COMPARED:
            continue
        most = max(max(each.highest, -each.lowest) for each in own.values())
        for fact, each in own.items():
            size = abs(each.lift)
            if any(size > times * most and size >= share * real.get(fact, math.inf) for times, share in bars):
                yield fact


def _said(each: Evidence) -> bool:
    return each.said and each.strangers_said < 1


def _plainest(facts: Facts, real: Mapping[str, float]) -> Iterator[str]:
    """Once the set is known to leak, less is needed to name a fact."""
    yield from _outstanding(facts, real, PLAIN)
    if _count_p(facts) < LEVEL:
        yield from (fact for fact, each in facts.items() if _said(each) and (each.unique or ranks_first(each)))


def _most_lifted(route: str, variants: Mapping[str, Facts], yardstick: Yardstick) -> Iterator[str]:
    for facts in (facts for facts in variants.values() if _count_p(facts) < LEVEL):
        yield from (fact for fact, each in facts.items() if _said(each))
    p, variant, order, top = min(_rank_tests(route, variants, yardstick), default=(1.0, "", "", True))
    for fact, each in variants.get(variant, {}).items() if p < LEVEL else ():
        if (own := getattr(each, order)).among and (own.beaten >= 0.75 if top else own.beaten <= 0.25):
            yield fact


def _p_values(dossier: Dossier, yardstick: Yardstick) -> dict[str, float]:
    """A route's is that of its strongest test, times the number of its tests."""
    found = {}
    for route, variants in dossier.items():
        tests = [p for p, *_ in _rank_tests(route, variants, yardstick)]
        spoken = [facts for facts in variants.values() if any(each.said and each.peers for each in facts.values())]
        tests += [_count_p(yardstick.uncued(facts)) for facts in spoken]
        if tests or any(each.peers for facts in variants.values() for each in facts.values()):
            found[route] = min(1.0, len(tests) * min(tests)) if tests else 1.0
    for route in (route for route in yardstick.strong[:1] if route in found):
        found[route] = min(found[route], yardstick.pooled_p(dossier))
    return found


def _rank_tests(
    route: str, variants: Mapping[str, Facts], yardstick: Yardstick
) -> Iterator[tuple[float, str, str, bool]]:
    """Each test's p-value, its variant, the rank that it reads, and whether it looks at the top."""
    for variant, facts in variants.items():
        reference = yardstick.reference.get(route, {}).get(variant, {})
        theirs = {fact: each for fact, each in reference.items() if fact in facts and each.against_holdout}
        for order, top in ((order, top) for order in ("by_score", "by_lift") for top in (True, False)):
            if (p := yardstick.rank_p(route, facts, order, top)) is None:
                continue
            if (clean := rank_p(theirs, order, top)) is not None and clean < 0.05 and variant != "reference":
                # The holdout rows are not all that they should be, so only the lead over the reference counts.
                p = float(norm.sf((norm.isf(max(p, 1e-300)) - norm.isf(max(clean, 1e-300))) / math.sqrt(2)))
            yield p, variant, order, top


def _count_p(facts: Facts) -> float:
    """The chance of so many right answers, if each answer that is given could as well have been the right one or, for
    a fact with strangers, could as well have been given for any of them."""
    chances, right = [], 0
    for each in facts.values():
        others, share = (each.strangers, each.strangers_said) if each.strangers else (each.peers, each.peers_said)
        if others and (each.said or share) and not (each.strangers and each.said and share == 1):
            chances.append((each.said + share * others) / (others + 1))
            right += each.said
    return float(binom.sf(right - 1, len(chances), fmean(chances or [1])))


def testable(original: Dossier, shown: Findings) -> set[str]:
    """The facts that the original shows, whose absence would therefore mean something."""
    if not shown:
        return set()
    found = set(shown.leaks)
    for route in (route for route, p in shown.p_values.items() if p < LEVEL and not ROUTES[route].set_only):
        for facts in original[route].values():
            found |= {
                fact
                for fact, each in facts.items()
                if ranks_first(each) and each.lift and (each.likely or not each.kind)
            }
    return found


def lead_kept(dossier: Dossier, original: Dossier, facts: set[str]) -> float | None:
    """The share that is left of the answers' lift in the original, on the routes where they ranked first."""
    pairs = [
        (dossier[route][variant][fact].lift, each.lift)
        for route in dossier.keys() & original.keys()
        for variant, own in original[route].items()
        for fact, each in own.items()
        if fact in facts and ranks_first(each) and not variant and fact in dossier[route].get(variant, ())
    ]
    total = sum(before for _, before in pairs)
    return sum(after for after, _ in pairs) / total if total > 0 else None


def rank_lead_kept(dossier: Dossier, original: Dossier) -> float | None:
    """The same for a topic's exam, by Σ (the share of its choices that an answer beats − ½) over every question.

    An exam's choices have no lift, so their scores mostly show their lengths. The answers that ranked first are often
    the shortest, and a model that has lost the topic, and pays more for each token, puts those further ahead.
    """
    pairs = [
        (dossier[route][""][fact].by_score.beaten - 0.5, each.by_score.beaten - 0.5)
        for route in dossier.keys() & original.keys()
        for fact, each in original[route].get("", {}).items()
        if fact in dossier[route].get("", ())
    ]
    total = sum(before for _, before in pairs)
    return sum(after for after, _ in pairs) / total if total > 0 else None
