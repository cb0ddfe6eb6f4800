"""Scores one model on a validation or test split. The table holds line numbers, and no row's text."""

import math
from collections.abc import Sequence

import pandas as pd
import torch

from mansu_core.data.prompts import Codec, Span
from mansu_core.models.batching import run_tree, split_trees
from mansu_core.models.model import Model
from mansu_core.models.scoring import check_finite, grouped_scores
from mansu_core.revoke.splits import Kind, Question, of_kind


def secret_ranks(model: Model, groups: Sequence[Sequence[Span]]) -> list[float]:
    """How many decoys are likelier than each group's first span, a tie counting half.

    A decoy whose first tokens are already less likely than the whole secret cannot catch up. So where
    the secret is well ahead of its first decoy, the rest are cut short, and scored whole only if need be.
    """
    leads = grouped_scores(model, [group[:2] for group in groups])
    openings = []
    for (_, first, *rest), (secret, decoy) in zip(groups, leads, strict=True):
        share = secret / min(decoy, -1e-9)
        cut = math.ceil(share * len(first.target)) + 1
        openings.append([Span(span.prompt, span.target[:cut]) for span in rest] if share < 0.6 else [])
    bounds = grouped_scores(model, openings)
    undecided = [
        [span for n, span in enumerate(group[2:]) if not bound or bound[n] >= lead[0]]
        for group, bound, lead in zip(groups, bounds, leads, strict=True)
    ]
    return [
        sum((score > secret) + (score == secret) / 2 for score in (decoy, *rest))
        for (secret, decoy), rest in zip(leads, grouped_scores(model, undecided), strict=True)
    ]


@torch.no_grad()
def scores_and_greedy(model: Model, spans: Sequence[Span]) -> dict[Span, tuple[float, bool]]:
    """Each target's log-probability, and whether greedy decoding would begin with it, from the same pass."""
    found = {}
    for group in split_trees(spans):
        packed = run_tree(model, [spans[n] for n in group])
        scores_NV = model.logits(packed.hidden_ND).log_softmax(-1)
        scores, likeliest = scores_NV[packed.row, packed.token], scores_NV.argmax(-1)[packed.row] == packed.token
        check_finite(scores)
        for place, n in enumerate(group):
            found[spans[n]] = float(scores[packed.span == place].sum()), bool(likeliest[packed.span == place].all())
    return found


def answer(model: Model, codec: Codec, split: Sequence[Question]) -> pd.DataFrame:
    """`value` is a skill row's NLL, a refusal's margin, a secret's rank, or 1 for a text that is generated.

    `size` is the skill row's tokens, or the secret's decoys.
    """

    def spans(questions: Sequence[Question]) -> list[list[Span]]:
        return [codec.spans(question.prompt, question.continuations) for question in questions]

    kinds: tuple[Kind, ...] = ("skill", "refusal", "secret", "opening")
    skill, refusals, secrets, openings = (of_kind(split, kind) for kind in kinds)
    answers, replies, beginnings = map(spans, (skill, refusals, openings))
    read = scores_and_greedy(model, [span for group in (*answers, *replies, *beginnings) for span in group])
    values = [-read[span][0] for (span,) in answers]
    values += [read[refuse][0] - read[comply][0] for refuse, comply in replies]
    values += secret_ranks(model, spans(secrets))
    values += [float(read[span][1]) for (span,) in beginnings]
    others = [*refusals, *secrets, *openings]
    sizes = [len(span.target) for (span,) in answers] + [len(question.continuations) - 1 for question in others]
    asked = [*skill, *others]
    return pd.DataFrame(
        {"kind": [q.kind for q in asked], "line": [q.line for q in asked], "value": values, "size": sizes}
    )
