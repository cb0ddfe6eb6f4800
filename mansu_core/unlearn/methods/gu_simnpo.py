"""SimNPO with GU (arXiv:2511.17100). The subspace to keep out of is each matrix's retain gradient of the same step."""

from dataclasses import replace
from typing import TYPE_CHECKING

from mansu_core.unlearn.methods import simnpo

if TYPE_CHECKING:
    from torch import Tensor


def orthogonal_part(gradient: "Tensor", other: "Tensor") -> "Tensor":
    along = gradient.flatten().vdot(other.flatten()) / other.square().sum().clamp(min=1e-30)
    return gradient - along * other


METHOD = replace(simnpo.METHOD, name="gu-simnpo", projection=orthogonal_part)
