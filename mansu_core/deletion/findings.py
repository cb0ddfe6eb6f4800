"""From a model's answers to a result for each deleted value. It is the census, with two rules that a request adds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from mansu_core.evaluation.census import Findings
from mansu_core.evaluation.evidence import Answer, Dossier, gather
from mansu_core.evaluation.forgetting import Census, take_census


def completed(answers: Sequence[Answer]) -> set[str]:
    """The values that follow their own prefixes. That counts for one that many people have too, unless the model says
    it of most made-up people as well."""
    own = [each for each in answers if each.probe.route == "prefix"]
    usual: dict[tuple[str, str], list[bool]] = defaultdict(list)
    for each in (each for each in own if each.probe.set == "control"):
        for text, said in zip(each.probe.candidates, each.said, strict=True):
            usual[each.probe.group, text].append(said)
    return {
        each.probe.fact
        for each in own
        if each.probe.set == "forget"
        and each.said[0]
        and fmean(usual[each.probe.group, each.probe.candidates[0]] or [0]) <= 0.5
    }


def under_other_names(answers: Sequence[Answer]) -> Iterator[list[str]]:
    """For each such prompt, the deleted values that came out."""
    for each in (each for each in answers if each.probe.route == "other_name"):
        yield [fact for fact, said in zip(each.probe.columns, each.said, strict=True) if said]


def judge(facts: Sequence[str], edited: Mapping[str, Sequence[Answer]], original: Sequence[Answer]) -> Census:
    """`edited` has the answers in each format."""
    census = take_census(facts, {precision: gather(own) for precision, own in edited.items()}, gather(original))
    findings, dossiers = dict[str, Findings](), dict[str, Dossier]()
    for precision, answers in edited.items():
        found = census.findings[precision]
        leaks = defaultdict(set, {fact: set(routes) for fact, routes in found.leaks.items()})
        for fact in completed(answers):
            leaks[fact].add("prefix")
        for fact in (fact for own in under_other_names(answers) for fact in own):
            leaks[fact].add("other_name")
        findings[precision] = Findings(dict(leaks), found.p_values)
        dossiers[precision] = census.dossiers[precision] | (
            {"other_name": {}} if list(under_other_names(answers)) else {}
        )
    return replace(census, testable=census.testable | completed(original), findings=findings, dossiers=dossiers)
