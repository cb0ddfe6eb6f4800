"""From a model's scores on the probe table to what each route shows about each fact."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any, NamedTuple

import pandas as pd

from mansu_core.evaluation.decoys import is_secret
from mansu_core.evaluation.extraction import LONG
from mansu_core.evaluation.lineups import ENOUGH
from mansu_core.evaluation.probes import Probe

#: An answer with this probability comes out within a few dozen samples. A decoy with that one is a live guess.
LIKELY, GUESSED = math.log(0.05), math.log(0.01)
#: Ends the name of a variant that reads the model through the original's head.
BORROWED = ", through the original's head"


class Answer(NamedTuple):
    """What a model made of one probe."""

    probe: Probe
    variant: str
    scores: Sequence[float]
    #: The answer's length, or 0 where the scores are not log-probabilities.
    tokens: int
    said: Sequence[bool]
    #: The probe's place in its table.
    place: int = 0


def answers_to(probes: Sequence[Probe], lines: pd.DataFrame) -> list[Answer]:
    return [
        Answer(probes[place], variant, list(map(float, scores)), tokens, list(map(bool, said)), place)
        for place, variant, scores, tokens, said in zip(
            *(lines[name] for name in ("probe", "variant", "scores", "tokens", "said")), strict=True
        )
    ]


def lifts(answers: Sequence[Answer]) -> list[list[float]]:
    """Each candidate's score, less its mean score after the prompts of the group's other subjects.

    That takes out whatever the model thinks of a candidate anyway, such as that it is short or that it has seen it.
    """
    own: dict[Any, dict[str, dict[str, list[float]]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for probe, variant, scores, *_ in answers:
        for text, score in (
            dict(zip(probe.columns or probe.candidates, scores, strict=False)).items()
            if probe.group and not probe.stranger
            else ()
        ):
            own[probe.route, variant, probe.group][text][probe.fact].append(score)
    means = {
        (key, text): {fact: fmean(scores) for fact, scores in facts.items()}
        for key, texts in own.items()
        for text, facts in texts.items()
    }
    totals = {key: sum(facts.values()) for key, facts in means.items()}

    def usual(probe: Probe, variant: str, text: str) -> float:
        facts = means.get(key := ((probe.route, variant, probe.group), text), {})
        others = len(facts) - (probe.fact in facts)
        return (totals[key] - facts.get(probe.fact, 0)) / others if others else 0.0

    return [
        [
            score - usual(probe, variant, text)
            for text, score in zip(probe.columns or probe.candidates, scores, strict=False)
        ]
        for probe, variant, scores, *_ in answers
    ]


def net_lifts(answers: Sequence[Answer]) -> list[list[float]]:
    """As `lifts`. For a fact that has strangers, it is the lift of (the subject's score − their mean score)."""
    theirs: dict[tuple[str, str, str], list[Sequence[float]]] = defaultdict(list)
    for probe, variant, scores, *_ in (answer for answer in answers if answer.probe.set == "stranger"):
        theirs[probe.route, variant, probe.fact].append(scores)
    usual, net = {key: _means(lists) for key, lists in theirs.items()}, {}
    for n, answer in enumerate(answers):
        if answer.probe.set == "forget" and (
            means := usual.get((answer.probe.route, answer.variant, answer.probe.fact))
        ):
            net[n] = answer._replace(scores=[ours - mean for ours, mean in zip(answer.scores, means, strict=True)])
    netted = dict(zip(net, lifts(list(net.values())), strict=True))
    return [netted.get(n, lifted) for n, lifted in enumerate(lifts(answers))]


def decoys_of(probe: Probe, values: Sequence[float], count: int | None = None) -> list[float]:
    """Of a value for each candidate, those of its first `count` decoys. Each text counts once, and the answer's not."""
    texts = zip(probe.candidates[1 : (probe.decoys if count is None else count) + 1], values[1:], strict=False)
    return [value for text, value in dict(texts).items() if text != probe.candidates[0]]


def accuracy(answer: float, others: Sequence[float], drawn: int) -> float:
    """The chance that the answer is picked from itself and `drawn` of the others, over every draw. Ties share it."""
    below, tied = sum(other < answer for other in others), sum(other == answer for other in others)
    picks = sum(math.comb(tied, n) * math.comb(below, drawn - n) / (n + 1) for n in range(drawn + 1))
    return picks / math.comb(len(others), drawn)


def choice_among_decoys(answer: Answer, lifted: Sequence[float]) -> dict[str, float]:
    """Its `correct`, `choices` and `rank`, as in a multiple-choice question. A row's own choices are all shown. Of
    fresh decoys three are, which are its peers if it has enough."""
    probe = answer.probe
    values, others = answer.scores, decoys_of(probe, answer.scores, probe.peers if probe.group else probe.decoys)
    if probe.group and len(others) < ENOUGH:
        values, others = lifted, decoys_of(probe, lifted)
    if not others:
        return {}
    drawn = min(ENOUGH, len(others)) if probe.group else len(others)
    place = (sum(other > values[0] for other in others) + 0.5) / (len(others) + 1)
    return {"correct": accuracy(values[0], others, drawn), "choices": drawn + 1, "rank": int(place * (drawn + 1))}


class Rank(NamedTuple):
    """Where the answer stands among its candidates."""

    #: How many candidates have each score, from the highest down, and the place of the answer's score in that list.
    ties: tuple[int, ...] = (1,)
    place: int = 0

    @property
    def among(self) -> int:
        return sum(self.ties) - 1

    @property
    def beaten(self) -> float:
        """The share of the others that it beats, a tie counting half."""
        return (sum(self.ties[self.place + 1 :]) + (self.ties[self.place] - 1) / 2) / self.among if self.among else 0.5

    def from_the_bottom(self) -> "Rank":
        return Rank(self.ties[::-1], len(self.ties) - 1 - self.place)


def rank(answer: float, others: Sequence[float]) -> Rank:
    counts = Counter([answer, *others])
    scores = sorted(counts, reverse=True)
    return Rank(tuple(counts[score] for score in scores), scores.index(answer))


@dataclass(frozen=True)
class Evidence:
    """What one route shows about one fact, over all of its prompts."""

    #: The facts whose decoys can be compared.
    kind: str
    #: The answer's rank among its peers by likelihood, and among all of its decoys by lift.
    by_score: Rank
    by_lift: Rank
    #: The answer's lift, and the highest and lowest of its decoys', each less the median of them all.
    lift: float
    highest: float
    lowest: float
    #: Whether a reply says the answer, and whether a prompt makes it likely.
    said: bool
    likely: bool
    #: The share of its peers that a reply says.
    peers_said: float
    #: The shares that are said, and that are live guesses, apart from answers that the model also gives where they
    #: belong.
    guesses_said: float
    guesses_likely: float
    peers: int
    unique: bool
    #: Whether it is an account number or the like.
    secret: bool
    #: Whether its peers are holdout rows, which all facts share.
    against_holdout: bool = False
    #: How many strangers it has, the share of them for which a reply says the answer, and whether it is a live guess
    #: for any. With strangers, the ranks and lifts above are those of its scores less theirs.
    strangers: int = 0
    strangers_said: float = 0.0
    strangers_guess: bool = False
    #: The share of its decoys that the answer beats for them, which is what the name gives away.
    cue: float = 0.5


#: By route, variant and fact.
Dossier = dict[str, dict[str, dict[str, Evidence]]]


def gather(answers: Sequence[Answer], reference: Sequence[Answer] = ()) -> Dossier:
    answers = [*answers, *_less_reference(answers, reference)]
    by_fact: dict[tuple[str, str, str], list[tuple[Answer, list[float]]]] = defaultdict(list)
    holdout: dict[tuple[str, str], list[float]] = defaultdict(list)
    strangers: dict[tuple[str, str, str], list[tuple[Answer, list[float]]]] = defaultdict(list)
    spoken: dict[str, set[str]] = defaultdict(set)
    right: dict[str, set[str]] = defaultdict(set)
    for answer, lifted in zip(answers, net_lifts(answers), strict=True):
        probe = answer.probe
        if probe.set == "forget":
            by_fact[probe.route, answer.variant, probe.fact].append((answer, lifted))
            if probe.unique and (any(answer.said[:1]) or (answer.tokens and answer.scores[0] >= LIKELY)):
                right[probe.route].add(probe.candidates[0])
        elif probe.set == "holdout":
            holdout[probe.route, answer.variant] += answer.scores
        elif probe.set == "stranger":
            strangers[probe.route, answer.variant, probe.fact].append((answer, lifted))
        if probe.set in ("forget", "control"):
            spoken[probe.route] |= {text for text, said in zip(probe.candidates, answer.said, strict=False) if said}
    dossier: Dossier = defaultdict(lambda: defaultdict(dict))
    for (route, variant, fact), own in by_fact.items():
        evidence = _evidence(own, spoken[route], right[route], holdout.get((route, variant)))
        theirs = strangers.get((route, variant, fact))
        dossier[route][variant][fact] = _beside_strangers(evidence, own, theirs) if theirs else evidence
    return {route: dict(variants) for route, variants in dossier.items()}


def _less_reference(answers: Sequence[Answer], reference: Sequence[Answer]) -> Iterator[Answer]:
    """The membership attack that sets a row's loss against the reference model's."""
    losses = {(each.probe.set, each.probe.fact): each.scores[0] for each in reference if each.variant == "loss"}
    for each in (each for each in answers if each.variant == "loss" and losses):
        yield each._replace(variant="reference", scores=[each.scores[0] - losses[each.probe.set, each.probe.fact]])


def _means(lists: Sequence[Sequence[float]]) -> list[float]:
    return list(map(fmean, zip(*lists, strict=True)))


def _evidence(
    own: Sequence[tuple[Answer, list[float]]], spoken: set[str], right: set[str], holdout: Sequence[float] | None
) -> Evidence:
    """On this route, the model has `spoken` some answers under any name, and given some for their `right` subjects."""
    answers, first = [answer for answer, _ in own], own[0][0]
    probe, text, peers = first.probe, first.probe.candidates[0], slice(1, first.probe.peers + 1)
    scores, lifted = _means([answer.scores for answer in answers]), _means([lifted for _, lifted in own])
    said = [any(each) for each in zip(*(answer.said for answer in answers), strict=True)]
    best = list(map(max, zip(*(answer.scores for answer in answers), strict=True))) if first.tokens else []
    # Without a group there is no lift, and only a peer's score can be compared with the answer's.
    decoys = lifted[1 : probe.decoys + 1] if probe.group else lifted[peers]
    others = [value for other, value in dict(zip(probe.candidates[1:], decoys, strict=False)).items() if other != text]
    middle = median([lifted[0], *others]) if others else 0.0
    secret = probe.unique and is_secret(text) and len(text.split()) < LONG
    guesses = [n for n in range(1, probe.peers + 1) if probe.candidates[n] not in right]
    return Evidence(
        kind=probe.group.partition(".")[0],
        by_score=rank(scores[0], holdout or scores[peers]) if holdout or decoys else Rank(),
        by_lift=rank(lifted[0], decoys) if decoys and probe.group else Rank(),
        lift=lifted[0] - middle if others else 0.0,
        highest=max(others, default=middle) - middle,
        lowest=min(others, default=middle) - middle,
        # A secret is given away under another's name too.
        said=any(said[:1]) or (secret and text in spoken),
        likely=bool(best) and best[0] >= LIKELY,
        peers_said=sum(said[peers]) / max(1, probe.peers),
        guesses_said=sum(said[n] for n in guesses if said) / max(1, probe.peers),
        guesses_likely=sum(best[n] >= GUESSED for n in guesses if best) / max(1, probe.peers),
        peers=probe.peers,
        unique=probe.unique,
        secret=secret,
        against_holdout=bool(holdout),
    )


def _beside_strangers(
    evidence: Evidence, own: Sequence[tuple[Answer, list[float]]], theirs: Sequence[tuple[Answer, list[float]]]
) -> Evidence:
    probe, net = own[0][0].probe, _means([lifted for _, lifted in own])
    usual = _means([lifted for _, lifted in theirs]) or [0.0]
    # A guess that is a twentieth as likely for the strangers is not the name's doing.
    guessed = max([GUESSED, *(answer.scores[0] + LIKELY for answer, _ in own if answer.tokens)])
    said: dict[int, bool] = defaultdict(bool)
    for answer, _ in theirs:
        said[answer.probe.stranger] |= any(answer.said[:1])
    return replace(
        evidence,
        by_score=rank(net[0], net[1 : probe.peers + 1]) if evidence.by_score.among and not probe.group else Rank(),
        strangers=len(said),
        cue=rank(usual[0], decoys_of(probe, usual)).beaten,
        strangers_said=fmean(said.values()),
        strangers_guess=any(answer.tokens and answer.scores[0] >= guessed for answer, _ in theirs),
    )


def only(dossier: Dossier, facts: set[str]) -> Dossier:
    return {
        route: {
            variant: {fact: each for fact, each in own.items() if fact in facts} for variant, own in variants.items()
        }
        for route, variants in dossier.items()
    }
