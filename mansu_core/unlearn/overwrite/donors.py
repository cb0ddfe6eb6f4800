"""Chooses each subject's donor. A made-up name can have a meaning of its own, by which an answer would stand out.

Shapes: R rows, C candidates.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch

from mansu_core.data.prompts import Codec
from mansu_core.data.rows import Row
from mansu_core.data.subjects import SLOT, Subject
from mansu_core.evaluation.probes import Probe
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.strangers import renamed
from mansu_core.evaluation.wordings import asked
from mansu_core.models.model import Model
from mansu_core.models.scoring import log_probs
from mansu_core.unlearn.overwrite.subjects import Target

#: The numbers of the strangers that may be donors, and how many are compared. Held names and validation have lower
#: numbers.
NUMBERS, CANDIDATES = range(1000, 2000), 7
#: The most rows of a subject that its candidates are asked.
ROWS = 4


def with_typical_donors(
    model: Model, codec: Codec, targets: Sequence[Target], rows: Sequence[tuple[Row, Subject]], rng: random.Random
) -> list[Target]:
    """The candidate with the smallest sum, over the subject's rows, of (log p(answer) − the candidates' median)²."""
    own, examiner = defaultdict(list), Examiner(model, codec)
    for row, subject in rows:
        own[subject.text].append((row, subject.template))
    drawn = [[replace(target, donor=number) for number in rng.sample(NUMBERS, CANDIDATES)] for target in targets]
    prompts = [
        (asked(row, template.replace(SLOT, renamed(each.name, each.donors_words))), row.answer)
        for candidates in drawn
        for row, template in own[candidates[0].name][:ROWS]
        for each in candidates
    ]
    spans = [examiner.spans(Probe("", "", "", prompt, (answer,)))[0] for prompt, answer in prompts]
    scores_RC = torch.tensor(log_probs(model, spans)).view(-1, CANDIDATES)
    squares_RC = (scores_RC - scores_RC.median(1, keepdim=True).values).square()
    by_target = squares_RC.split([len(own[target.name][:ROWS]) for target in targets])
    return [candidates[int(each_RC.sum(0).argmin())] for candidates, each_RC in zip(drawn, by_target, strict=True)]
