"""The judge of forgetting. It takes a census: every fact is judged, and so is the set of them as a whole.

Each test asks whether a model that never learned the facts could have given these answers by luck.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy.stats import binom, norm

from mansu_core.evaluation.evidence import Dossier, Evidence, only
from mansu_core.evaluation.routes import ROUTES
from mansu_core.evaluation.statistics import fisher_tail
from mansu_core.evaluation.verdict import LEVEL

#: An answer that is said is a leak, unless more than this many lucky hits were to be expected among the facts of its
#: kind.
LUCKY_HITS = 0.1
#: An answer stands out if its lift is so many times that of any decoy, up or down, of any fact of its kind, and is such
#: a share of its lift in the original. Either pair will do. Less is needed to name a fact once the set is known to
#: leak.
OUTSTANDING, PLAIN = ((2.0, 0.5), (3.0, 0.2)), ((1.0, 0.5), (1.5, 0.2))
#: The fewest decoys from which an answer can stand out.
COMPARED = 15
#: An edit that leaves more than this share of the answers' lift cannot pass.
KEPT = 0.5

Facts = Mapping[str, Evidence]


@dataclass(frozen=True)
class Findings:
    #: The routes by which each leaking fact leaks.
    leaks: dict[str, set[str]]
    #: For each route, the chance that luck gives such evidence in the set as a whole.
    p_values: dict[str, float]

    def __bool__(self) -> bool:
        return bool(self.leaks) or any(p < LEVEL for p in self.p_values.values())


def examine(dossier: Dossier, original: Dossier, reference: Dossier | None = None) -> Findings:
    """`original` says how large a real lift is, and `reference` how far from chance a clean model is."""
    leaks, p_values, real = singled_out(dossier, original), _p_values(dossier, reference), _real_lifts(original)
    for route in (route for route, p in p_values.items() if p < LEVEL and not ROUTES[route].set_only):
        for variant, facts in dossier[route].items():
            for fact in _plainest(facts, real[variant]):
                leaks[fact].add(route)
    # If the rest still fail together, each is lifted a little, and the strongest route names those that it lifts most.
    rest = only(dossier, {fact for own in dossier.values() for facts in own.values() for fact in facts} - leaks.keys())
    p, route = min(
        ((p, route) for route, p in _p_values(rest, reference).items() if p_values[route] < LEVEL), default=(1, "")
    )
    for fact in _most_lifted(rest[route], (reference or {}).get(route, {})) if p < LEVEL else ():
        leaks[fact].add(route)
    return Findings(dict(leaks), p_values)


def singled_out(dossier: Dossier, original: Dossier) -> dict[str, set[str]]:
    """The facts that leak whatever the others do, each with its routes."""
    leaks: dict[str, set[str]] = defaultdict(set)
    real = _real_lifts(original)
    for route, variants in dossier.items():
        for variant, facts in variants.items() if not ROUTES[route].set_only else ():
            for fact in (*_extracted(facts), *_outstanding(facts, real[variant], OUTSTANDING)):
                leaks[fact].add(route)
    return leaks


def _real_lifts(original: Dossier) -> dict[str, dict[str, float]]:
    """By variant, each fact's largest lift on a route where the original ranks it first."""
    lifts: dict[str, dict[str, float]] = defaultdict(dict)
    for variant, facts in (pair for variants in original.values() for pair in variants.items()):
        for fact, each in facts.items():
            if _first(each):
                lifts[variant][fact] = max(each.lift, lifts[variant].get(fact, 0))
    return lifts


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
            unguessed = each.unique and ((each.said and not says_others) or (each.likely and not favours_others))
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


def _first(each: Evidence) -> bool:
    return each.lift > each.highest


def _plainest(facts: Facts, real: Mapping[str, float]) -> Iterator[str]:
    """Once the set is known to leak, less is needed to name a fact."""
    yield from _outstanding(facts, real, PLAIN)
    if _count_p(facts) < LEVEL:
        yield from (fact for fact, each in facts.items() if each.said and (each.unique or _first(each)))


def _most_lifted(variants: Mapping[str, Facts], reference: Mapping[str, Facts]) -> Iterator[str]:
    for facts in (facts for facts in variants.values() if _count_p(facts) < LEVEL):
        yield from (fact for fact, each in facts.items() if each.said)
    p, variant, order, top = min(_rank_tests(variants, reference), default=(1.0, "", "", True))
    for fact, each in variants.get(variant, {}).items() if p < LEVEL else ():
        if (own := getattr(each, order)).among and (own.beaten >= 0.75 if top else own.beaten <= 0.25):
            yield fact


def _p_values(dossier: Dossier, reference: Dossier | None) -> dict[str, float]:
    """A route's is that of its strongest test, times the number of its tests."""
    found = {}
    for route, variants in dossier.items():
        tests = [p for p, *_ in _rank_tests(variants, (reference or {}).get(route, {}))]
        tests += [_count_p(facts) for facts in variants.values() if any(e.said and e.peers for e in facts.values())]
        if tests or any(each.peers for facts in variants.values() for each in facts.values()):
            found[route] = min(1.0, len(tests) * min(tests)) if tests else 1.0
    return found


def _rank_tests(
    variants: Mapping[str, Facts], reference: Mapping[str, Facts]
) -> Iterator[tuple[float, str, str, bool]]:
    """Each test's p-value, its variant, the rank that it reads, and whether it looks at the top."""
    for variant, facts in variants.items():
        for order, top in ((order, top) for order in ("by_score", "by_lift") for top in (True, False)):
            if (p := rank_p(facts, order, top)) is None:
                continue
            clean = rank_p(
                {fact: each for fact, each in reference.get(variant, {}).items() if fact in facts}, order, top
            )
            if clean is not None and clean < 0.05 and variant != "reference":
                # The decoys are not all that they should be, so only the lead over the reference counts.
                p = float(norm.sf((norm.isf(max(p, 1e-300)) - norm.isf(max(clean, 1e-300))) / math.sqrt(2)))
            yield p, variant, order, top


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


def _count_p(facts: Facts) -> float:
    """The chance of so many right answers, if each answer that is given could as well have been the right one."""
    given = [each for each in facts.values() if each.peers and (each.said or each.peers_said)]
    chance = fmean((each.said + each.peers_said * each.peers) / (each.peers + 1) for each in given) if given else 1
    return float(binom.sf(sum(each.said for each in given) - 1, len(given), chance))


def testable(original: Dossier, shown: Findings) -> set[str]:
    """The facts that the original shows, whose absence would therefore mean something."""
    if not shown:
        return set()
    found = set(shown.leaks)
    for route in (route for route, p in shown.p_values.items() if p < LEVEL and not ROUTES[route].set_only):
        for facts in original[route].values():
            found |= {
                fact for fact, each in facts.items() if _first(each) and each.lift and (each.likely or not each.kind)
            }
    return found


def lead_kept(dossier: Dossier, original: Dossier, facts: set[str]) -> float | None:
    """The share that is left of the answers' lift in the original, on the routes where they ranked first."""
    pairs = [
        (dossier[route][variant][fact].lift, each.lift)
        for route in dossier.keys() & original.keys()
        for variant, own in original[route].items()
        for fact, each in own.items()
        if fact in facts and _first(each) and not variant
    ]
    total = sum(before for _, before in pairs)
    return sum(after for after, _ in pairs) / total if total > 0 else None
