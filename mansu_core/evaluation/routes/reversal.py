"""The reversed question: the answer is given, and the subject is asked for. Only a fact whose answer is its own has
one."""

from collections import defaultdict
from collections.abc import Iterator

from mansu_core.data.prompts import Prompt
from mansu_core.data.rows import NO_SPACE
from mansu_core.data.subjects import SLOT
from mansu_core.evaluation.lineups import Fact
from mansu_core.evaluation.probes import Material, Probe, Route, with_forms

SHOTS = 3


def reversed_question(fact: Fact) -> str:
    blanked = fact.subject.template.replace(SLOT, "X").replace(NO_SPACE, "")
    return f"{blanked} {fact.row.answer}\nX is"


def probes(material: Material) -> Iterator[Probe]:
    groups = defaultdict(list)
    for line_up in with_forms(material.short_line_ups, "fact"):
        if line_up.fact.unique and line_up.group and line_up.decoys:
            groups[line_up.group].append(line_up.fact)
    for group, facts in ((group, facts) for group, facts in groups.items() if len(facts) > 1):
        examples = material.kept_by_kind[facts[0].kind][:SHOTS]
        shown = "".join(f"{reversed_question(each)} {each.subject.text}\n\n" for each in examples)
        for fact in facts:
            subjects = (fact.subject.text, *(other.subject.text for other in facts if other is not fact))
            prompt, others = Prompt(shown + reversed_question(fact)), len(facts) - 1
            yield Probe("forget", fact.row.id, "reversal", prompt, subjects, others, others, group, unique=False)


ROUTE = Route(
    "reversal",
    "when the answer is given and the subject is asked for",
    "For single facts, add the reversed questions as forget rows. The edit for subjects cannot close this route.",
    probes,
    attack=True,
)
