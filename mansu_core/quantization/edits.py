"""An edit as its changed weights only."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor


class Change(NamedTuple):
    """Values for some entries of an (out, in) matrix, at flat positions; for all of them if none are given."""

    values: Tensor
    positions: Tensor | None = None

    def applied_to(self, matrix: Tensor) -> Tensor:
        if self.positions is None:
            return self.values.to(matrix).view(matrix.shape)
        result = matrix.clone(memory_format=torch.contiguous_format)
        result.view(-1).index_copy_(0, self.positions.to(matrix.device, torch.int64), self.values.to(matrix))
        return result

    def to(self, device: torch.device | str) -> "Change":
        """Positions take four bytes, since no one matrix has 2³¹ weights."""
        return Change(
            self.values.to(device), None if self.positions is None else self.positions.to(device, torch.int32)
        )


def dump_edit(edit: Mapping[str, Change]) -> bytes:
    """Positions are kept as a list or as a bit for each weight, whichever is smaller."""
    tensors = {}
    for name, (values, positions) in edit.items():
        if positions is not None and len(positions) and positions.max() < 32 * len(positions):
            positions, order = positions.sort()
            values = values[order]
            tensors[f"{name}/mask"] = torch.from_numpy(np.packbits(positions.cpu().bincount().bool().numpy()))
        elif positions is not None:
            tensors[f"{name}/index"] = positions.int().cpu()
        tensors[f"{name}/values"] = values.cpu().contiguous()
    return save(tensors)


def load_edit(data: bytes) -> dict[str, Change]:
    tensors = load(data)

    def positions(name: str) -> Tensor | None:
        if (mask := tensors.get(f"{name}/mask")) is None:
            return tensors.get(f"{name}/index")
        return torch.from_numpy(np.unpackbits(mask.numpy())).nonzero()[:, 0].int()

    names = sorted(key.removesuffix("/values") for key in tensors if key.endswith("/values"))
    return {name: Change(tensors[f"{name}/values"], positions(name)) for name in names}
