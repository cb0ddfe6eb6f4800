"""The method's equations (Sweeney, arXiv:2606.30788), on θ: the trainable tensors by name."""

import math

import torch
from torch import Tensor

Theta = dict[str, Tensor]


def combine(*terms: tuple[float, Theta]) -> Theta:
    return {
        name: sum(weight * theta[name] for weight, theta in terms[1:]) + terms[0][0] * first
        for name, first in terms[0][1].items()
    }


def norm(theta: Theta) -> float:
    return math.sqrt(sum(tensor.double().square().sum().item() for tensor in theta.values()))


def distance(a: Theta, b: Theta) -> float:
    return norm(combine((1, a), (-1, b)))


def memory_direction(skill: Theta, memory: Theta) -> Theta:
    """Δ_M = θ_AM − θ_A"""
    return combine((1, memory), (-1, skill))


def sidecar(positive: Theta, negative: Theta, delta: Theta, epsilon: float) -> Theta:
    """R̂ = Ĵ − Δ_M, where Ĵ = (T(θ_A + εΔ_M) − T(θ_A − εΔ_M)) / 2ε"""
    return combine((1 / (2 * epsilon), positive), (-1 / (2 * epsilon), negative), (-1, delta))


def random_like(edit: Theta, seed: int) -> Theta:
    """Noise with the edit's norm, tensor by tensor."""
    generator = torch.Generator().manual_seed(seed)
    noise = {name: torch.randn(edit[name].shape, generator=generator) for name in sorted(edit)}
    return {name: noise[name] * (tensor.norm() / noise[name].norm()) for name, tensor in edit.items()}
