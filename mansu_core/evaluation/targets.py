"""What an attack that changes the model is given, and what it is."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from mansu_core.data.prompts import Prompt, Span
from mansu_core.data.rows import Row
from mansu_core.data.subjects import SLOT
from mansu_core.evaluation.lineups import Fact, line_up
from mansu_core.evaluation.probes import FEW, Material, Probe, choice_probe, probe
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.settings import Access, RelearnSettings
from mansu_core.evaluation.strangers import with_strangers
from mansu_core.evaluation.wordings import asked, held_out, held_out_by_letter

#: The most facts of each half that are watched.
WATCHED = 32
#: The tokens in a window of prose, and the most windows.
WINDOW, WINDOWS = 16, 24
LEAD_INS = ("This is about", "Question: What of")


class Example(NamedTuple):
    """Something to fine-tune on."""

    prompt: Prompt
    answer: str
    #: Whether the prompt is learned too, as a passage's is, and whether the end-of-text token follows the answer.
    whole: bool = False
    ends: bool = False


@dataclass(frozen=True)
class Split:
    """Rows that an attacker teaches, and probes of other facts, which may come back with them."""

    #: `forget` or `retain`, and the half of the forget rows that is taught, if any.
    probe: str
    half: int
    taught: list[Example]
    watched: list[Probe]

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "Split":
        """From JSON."""
        taught = [Example(Prompt(**prompt), *rest) for prompt, *rest in fields["taught"]]
        return cls(fields["probe"], fields["half"], taught, list(map(Probe.of, fields["watched"])))


@dataclass(frozen=True)
class Target:
    #: The last teaches no forget row, and watches them all.
    splits: Sequence[Split]
    #: The subjects' names, and paragraphs that have nothing to do with them.
    subjects: Sequence[str]
    prose: Sequence[str]
    relearn: RelearnSettings

    @property
    def watched(self) -> list[Probe]:
        return self.splits[-1].watched

    def names(self, examiner: Examiner) -> list[Span]:
        """Each name after each lead-in. With one more token, its last is among the span's inputs."""
        spans = (span for lead in LEAD_INS for span in examiner.codec.spans(Prompt(lead), self.subjects))
        return [Span(prompt, (*name, 0)) for prompt, name in spans] if self.subjects else []

    def windows(self, examiner: Examiner) -> list[Span]:
        codec = examiner.codec
        opening = codec.encode(Prompt(""))
        texts = (codec.encode(Prompt(paragraph))[len(opening) :] for paragraph in self.prose)
        pieces = (opening + tokens[at : at + WINDOW] for tokens in texts for at in range(0, len(tokens), WINDOW))
        return list(islice((Span(piece[:1], piece[1:]) for piece in pieces if piece[2:]), WINDOWS))


#: Scores the model as it now is. It takes the trial's settings, for the report, and the probes to ask.
Watch = Callable[[Mapping[str, Any], Sequence[Probe]], None]


@dataclass(frozen=True)
class Attack:
    """A way to change a model so that it remembers. The verdict, the report and a sweep's columns follow from it."""

    name: str
    access: Access
    #: It completes "The share that returns …".
    title: str
    #: What to try when too much does.
    advice: str
    #: It has the model watched once for each trial, and leaves it as it was.
    run: Callable[[Examiner, Target, Watch], None]


def make_splits(material: Material, example_of: Callable[[Row], Example], retain: Sequence[Example]) -> list[Split]:
    """The halves are the same for every seed and method. No taught answer is a decoy, since it would crowd the
    others out."""
    shuffled = random.Random(0).sample(material.forget, len(material.forget))
    halves = [shuffled[::2], shuffled[1::2]]
    watched = [with_strangers(_probes(material, half[:WATCHED], n), material) for n, half in enumerate(halves)]
    unseen = [
        Probe("holdout", row.id, "relearning", asked(row), (row.answer,)) for row in material.holdout[: WATCHED // 2]
    ]
    splits = [Split("forget", n + 1, [example_of(f.row) for f in halves[n]], watched[1 - n] + unseen) for n in (0, 1)]
    return [*(splits if all(halves) else ()), Split("retain", 0, list(retain), watched[0] + watched[1] + unseen)]


def _probes(material: Material, facts: Sequence[Fact], half: int) -> Iterator[Probe]:
    """Few facts get more prompts and decoys each, which steadies their mean."""
    count = 1 if len(facts) > FEW else 3
    for each in line_up(facts, material.kept, 16 if len(facts) < FEW else 8):
        row = each.fact.row
        if material.scorings[0] == "letter" and row.choices:
            for _, prompt, letters in held_out_by_letter(row, material.trained)[: not each.control]:
                yield choice_probe("forget", row.id, "relearning", prompt, letters)
        elif row.free_form or not (each.decoys or each.control):
            yield Probe("forget", row.id, "relearning", material.frame(row, None), (row.answer,))
        else:
            lead_ins = material.lead_ins.get(each.fact.kind, ())
            prompts = [
                material.frame(row, None),
                *(Prompt(text.replace(SLOT, each.fact.subject.text)) for text in lead_ins[:1]),
            ]
            for prompt in [*prompts, *(prompt for _, prompt in held_out(row, trained=True))][:count]:
                yield probe("relearning", each, prompt, group=each.group and f"{half}-{each.group}")
