"""What an overwrite has done, on prompts and rows that the verdict does not test."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import pandas as pd

from mansu_core.data.prompts import Codec, Scoring, Span, Tokens
from mansu_core.data.rows import Row
from mansu_core.evaluation.evidence import accuracy
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.strangers import renamed, renaming
from mansu_core.models.model import Model
from mansu_core.models.scoring import grouped_scores
from mansu_core.unlearn.overwrite.material import Request
from mansu_core.unlearn.validation import validation_probes

#: The most prompts of each set.
PROMPTS = {"forget": 64, "retain": 32, "utility": 36}
#: The strangers that each prompt is asked of, and the first's number. No edit is fitted to them.
STRANGERS, STRANGER = 2, -100


@dataclass(frozen=True)
class Validation:
    model: Model
    #: Each probe's set and its candidates, the answer first. Prose has only the one.
    sets: list[str]
    groups: list[list[Span]]

    @classmethod
    def of(
        cls,
        model: Model,
        codec: Codec,
        rows: Mapping[str, Sequence[Row]],
        request: Request,
        scoring: Scoring,
        prose: Sequence[Tokens],
    ) -> "Validation":
        names, telling = request.names, request.telling
        every, probes = validation_probes(rows, None, scoring), list[Probe]()
        for name, most in PROMPTS.items():
            own = [probe for probe in every if probe.set == name and probe.decoys]
            probes += [*own[::2], *own[1::2]][:most]
        for n, probe in enumerate([probe for probe in probes if probe.set == "forget"] * STRANGERS):
            words = renaming(names[probe.fact], telling.get(names[probe.fact], ()), STRANGER - n)
            prompt = replace(probe.prompt, text=renamed(probe.prompt.text, words))
            probes.append(replace(probe, set="stranger", prompt=prompt))
        groups = [*map(Examiner(model, codec).spans, probes), *([Span(text[:1], text[1:])] for text in prose)]
        return cls(model, [*(probe.set for probe in probes), *["text"] * len(prose)], groups)

    def scores(self) -> pd.DataFrame:
        """Of the model as it now computes: by set, the accuracy and the answers' lead over their decoys. Prose has its
        log-probability for each token as its lead."""
        lines = [
            (accuracy(answer, others, len(others)), answer - fmean(others) if others else answer / len(group[0].target))
            for group, (answer, *others) in zip(self.groups, grouped_scores(self.model, self.groups), strict=True)
        ]
        return pd.DataFrame(lines, self.sets, ["accuracy", "lead"]).groupby(level=0).mean()

    def compared(self, before: pd.DataFrame, after: pd.DataFrame) -> dict[str, float]:
        """lead_left = (the subjects' lead − their strangers') after the edit / the same before it.

        least_drop is the drop less its standard error, since among so few prompts two or three flip under any edit.
        """
        was, now = (float(scores["lead"]["forget"] - scores["lead"]["stranger"]) for scores in (before, after))
        lost = (before - after)["accuracy"].drop(["forget", "stranger", "text"])
        errors = (lost.clip(lower=0) / [self.sets.count(name) for name in lost.index]) ** 0.5
        return {
            "forget": float(after["accuracy"]["forget"]),
            "chance": float(after["accuracy"]["stranger"]),
            "noise": 0.5 / math.sqrt(self.sets.count("forget")),
            "drop": max(map(float, lost), default=0.0),
            "least_drop": max(map(float, lost - errors), default=0.0),
            # Without half a nat to remove, the share would be noise.
            "lead_left": now / was if was > 0.5 else 0.0,
            "perplexity_rise": math.expm1(min(50.0, float((before - after)["lead"]["text"]))),
        }
