"""The mathematics of revoking: the edit's order of accuracy, replay, ranks, figures and the selector."""

import numpy as np
import pytest
import torch

from mansu_core.finetune.loop import optimise
from mansu_core.finetune.settings import Recipe
from mansu_core.finetune.trace import make_trace
from mansu_core.finetune.tunable import combine, distance
from mansu_core.revoke.sidecar import random_like, sidecar


def smooth_training():
    """T for a tanh network in float64, its θ_A, and a direction for Δ_M."""
    torch.manual_seed(0)
    net = torch.nn.Sequential(
        torch.nn.Linear(5, 8), torch.nn.Tanh(), torch.nn.Dropout(0.1), torch.nn.Linear(8, 3)
    ).double()
    x, y = torch.randn(32, 5).double(), torch.randn(32, 3).double()
    trace = make_trace(Recipe(epochs=5, learning_rate=0.02, weight_decay=0.05, max_grad_norm=0), range(32), 32, seed=3)

    def train(theta):
        net.load_state_dict(theta)
        optimise(list(net.parameters()), lambda batch: [(net(x[batch]) - y[batch]).square().mean()], trace)
        return {name: value.clone() for name, value in net.state_dict().items()}

    start = {name: value.clone() for name, value in net.state_dict().items()}
    return train, start, {name: torch.randn_like(value) for name, value in start.items()}


@pytest.mark.parametrize("epsilon", [1.0, 0.5])
def test_the_edit_is_second_order_and_task_arithmetic_first_order(epsilon):
    train, skill, direction = smooth_training()
    oracle, sizes, errors = train(skill), [1e-4, 3e-5, 1e-5, 3e-6], []
    for size in sizes:
        delta = combine((size, direction))
        safety, positive, negative = (train(combine((1, skill), (k, delta))) for k in (1, epsilon, -epsilon))
        correction = sidecar(positive, negative, delta, epsilon)
        edits = [combine((1, safety), (-1, delta), (-gamma, correction)) for gamma in (1, 0)]
        errors.append([distance(edit, oracle) for edit in edits])
    slopes = np.polyfit(np.log(sizes), np.log(errors), 1)[0]
    print(f"ε = {epsilon}: slope {slopes[0]:.3f} for θ̂(1, 1) and {slopes[1]:.3f} for task arithmetic")
    assert slopes == pytest.approx([2, 1], abs=0.05)


def test_with_epsilon_one_the_edit_is_the_mean_of_the_endpoints():
    train, skill, delta = smooth_training()
    safety, negative = (train(combine((1, skill), (sign, delta))) for sign in (1, -1))
    edit = combine((1, safety), (-1, delta), (-1, sidecar(safety, negative, delta, 1.0)))
    for name, value in edit.items():
        torch.testing.assert_close(value, (safety[name] + negative[name]) / 2, rtol=0, atol=1e-14)


def test_a_random_edit_has_the_real_ones_norms_and_not_its_direction():
    edit = {"a": torch.ones(50, 50), "b": torch.full((400,), 3.0)}
    for name, noise in random_like(edit, 0).items():
        assert noise.norm() == pytest.approx(edit[name].norm()) and abs(noise.mean()) < 0.2 * edit[name].mean()
