"""The equations of process sidecars (Sweeney, arXiv:2606.30788)."""

import torch

from mansu_core.finetune.tunable import Theta, combine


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
