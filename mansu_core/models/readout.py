"""A model's last norm and head, through which its hidden states, or another version's, can be read."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mansu_core.models.checkpoint import Checkpoint
from mansu_core.models.model import Model
from mansu_core.models.weights import named_tensors


@dataclass(frozen=True)
class Readout:
    norm: nn.Module
    head_VD: Tensor
    #: For each token of the model that is read, its row of the head. Tokens that the head lacks are missing.
    ids: Mapping[int, int] | None = None

    def logits_of(self, hidden_ND: Tensor, token_N: Tensor) -> Tensor:
        row_N = torch.tensor([self.ids.get(token, -1) if self.ids else token for token in token_N.tolist()])
        rows_ND = (self.head_VD[row_N] * (row_N >= 0)[:, None].to(self.head_VD.device)).to(hidden_ND.device)
        return (self.norm(hidden_ND).float() * rows_ND.float()).sum(1)


def own_readout(model: Model) -> Readout | None:
    """None for a model whose layers cannot be read in that way."""
    name = model.trunk.last_norm
    return Readout(model.decoder.get_submodule(name), model.head) if model.packs and name else None


def other_readout(checkpoint: Checkpoint, model: Model, ids: Mapping[int, int]) -> Readout | None:
    """The checkpoint's, unless it is the model's own."""
    tensors, name, own = named_tensors(checkpoint), model.trunk.last_norm, own_readout(model)
    head = "lm_head" if "lm_head.weight" in set(tensors) else model.trunk.embedding
    if not (own and f"{head}.weight" in tensors):
        return None
    state = {key: tensors[f"{name}.{key}"] for key in own.norm.state_dict()}
    head_VD = tensors[f"{head}.weight"]
    pairs = [(head_VD, model.head), *((state[key], ours) for key, ours in own.norm.state_dict().items())]
    if all(torch.equal(theirs.bfloat16(), ours.bfloat16().cpu()) for theirs, ours in pairs):
        return None
    norm = deepcopy(own.norm)
    norm.load_state_dict(state)
    return Readout(norm, head_VD, ids)
