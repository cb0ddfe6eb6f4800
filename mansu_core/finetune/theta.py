"""Arithmetic on θ, which is a model's trainable tensors by name."""

import math

from torch import Tensor

Theta = dict[str, Tensor]


def combine(*terms: tuple[float, Theta]) -> Theta:
    return {
        name: sum(weight * theta[name] for weight, theta in terms[1:]) + terms[0][0] * first
        for name, first in terms[0][1].items()
    }


def norm(theta: Theta) -> float:
    """An exact sum, since safetensors loads the tensors in another order in each process."""
    return math.sqrt(math.fsum(tensor.double().square().sum().item() for tensor in theta.values()))


def distance(a: Theta, b: Theta) -> float:
    return norm(combine((1, a), (-1, b)))
