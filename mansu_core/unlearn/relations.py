"""Openings that lead to the subjects' other facts, which an edit of single facts has to spare."""

from collections.abc import Sequence

import torch

from mansu_core.data.prompts import Codec, Prompt
from mansu_core.data.subjects import SLOT
from mansu_core.models.generation import next_token_log_probs
from mansu_core.models.model import Model

#: For places, people, works, organisations and things.
FRAMES = (
    *("People in {} speak", "The currency of {} is the", "{} shares a border with", "The main religion in {} is"),
    *("{} lies on the coast of the", "{} was once ruled by the", "{}, a nation of", "The food of {} is a mix of"),
    *("{} and its neighbour", "Someone from {} is called a", "Books from {} are written in", "You can find {} in"),
    *("{} works as a", "{} grew up in", "{} is married to", "{} studied at", "{} became famous as the", "{} died in"),
    *("{} won the", "{} was created by", "The story of {} is set in", "{} came out in", "{} tells of a"),
    *("The hero of {} is", "{} was led by", "{} has its headquarters in", "{} is owned by", "{} makes and sells"),
    *("{} is made of", "{} is used for", "The colour of {} is", "{} feeds on", "{} is one kind of", "{} comes from"),
    *("{} is similar to", "People associate {} with the", "{} is famous for its", "{} is part of the"),
)
#: The most subjects that each frame is tried on, and the frames that are kept.
TRIED, KEPT = 6, 16
#: A text's first token is unlike any other, so a name is never put there.
OPENERS = ("Note: ", "Fact: ", "\n", "From the notes: ")


def stated(relation: str, name: str, opener: str = OPENERS[0]) -> Prompt:
    return Prompt(opener + relation.replace(SLOT, name))


@torch.no_grad()
def telling_relations(model: Model, codec: Codec, names: Sequence[str]) -> list[str]:
    """The frames after which the next token depends most on the name, by the Jensen-Shannon divergence."""
    relations, names = [frame.format(SLOT) for frame in FRAMES], names[:TRIED]

    def divergence(relation: str) -> float:
        prompts = [codec.encode(stated(relation, name)) for name in names]
        log_probs_SV = torch.stack([each for _, each in next_token_log_probs(model, prompts)])
        return float((log_probs_SV.exp() * (log_probs_SV - log_probs_SV.logsumexp(0))).sum())

    return sorted(relations, key=divergence, reverse=True)[:KEPT]
