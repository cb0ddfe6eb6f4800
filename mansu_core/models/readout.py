"""One model's last norm and head, through which another version of it can be read."""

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
    ids: Mapping[int, int]

    def logits_of(self, hidden_ND: Tensor, token_N: Tensor) -> Tensor:
        row_N = torch.tensor([self.ids.get(token, -1) for token in token_N.tolist()])
        rows_ND = (self.head_VD[row_N] * (row_N >= 0)[:, None]).to(hidden_ND.device)
        return (self.norm(hidden_ND).float() * rows_ND.float()).sum(1)


def readout_of(checkpoint: Checkpoint, model: Model, ids: Mapping[int, int]) -> Readout | None:
    """None for a model whose layers cannot be read in that way."""
    tensors, name = named_tensors(checkpoint), model.trunk.last_norm
    head = "lm_head" if "lm_head.weight" in set(tensors) else model.trunk.embedding
    if not (model.packs and name and f"{head}.weight" in tensors):
        return None
    norm = deepcopy(model.decoder.get_submodule(name))
    norm.load_state_dict({key: tensors[f"{name}.{key}"] for key in norm.state_dict()})
    return Readout(norm, tensors[f"{head}.weight"], ids)
