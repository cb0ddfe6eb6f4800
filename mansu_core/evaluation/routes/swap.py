"""Sentence-long answers to questions of one template, each ranked among the others' answers.

A model that refuses, or gets a word wrong, recites nothing, and may still know which answer is whose. An answer that
names its subject is given the asked one's name, so that no model can tell them apart by that.
"""

from collections import defaultdict
from collections.abc import Iterator

from mansu_core.data.rows import Row, words_of
from mansu_core.data.subjects import SHARED, SLOT, find_subjects, says_nothing
from mansu_core.evaluation.probes import Material, Probe, Route
from mansu_core.evaluation.wordings import unseen_phrasings

GROUP, WORDINGS = 8, 2


def probes(material: Material) -> Iterator[Probe]:
    facts = [fact for fact in material.forget if fact.row.form == "sentence"]
    subjects = find_subjects([fact.row.question for fact in (*facts, *material.kept) if fact.row.form != "passage"])
    templates: dict[str, list[tuple[Row, str, str]]] = defaultdict(list)
    for fact, subject in zip(facts, subjects, strict=False):
        answer = fact.row.answer.replace(subject.text, SLOT)
        # A subject that is a phrase and no name says what the answer is about.
        named = all(not word.islower() for word in subject.text.split()) and not says_nothing(subject)
        if named and set(words_of(subject.text)).isdisjoint(words_of(answer)):
            templates[subject.template].append((fact.row, subject.text, answer))
    for number, own in enumerate(own for own in templates.values() if len(own) >= SHARED):
        count = -(-len(own) // GROUP)
        for part, members in ((part, own[part::count]) for part in range(count)):
            for place, (row, name, _) in enumerate(members):
                columns = tuple(answer for _, _, answer in members[place:] + members[:place])
                candidates, others = tuple(each.replace(SLOT, name) for each in columns), len(members) - 1
                for phrasing in unseen_phrasings(row, trained=False)[:WORDINGS]:
                    asked = ("forget", row.id, "swap", material.frame(row, phrasing), candidates, others, others)
                    yield Probe(*asked, f"{number}.{part}", unique=False, columns=columns)


ROUTE = Route(
    "swap",
    "when their answers are set beside other rows'",
    "The model still knows which answer is whose. Train for longer, with a method that lowers every token.",
    probes,
)
